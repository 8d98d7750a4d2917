"""The client's retries, through a transport that loses or refuses requests."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import numpy as np
import pytest

import fusewire
from fusewire import Client
from tests.product.samples import accumulator

OK = httpx.Response(200, json={"devices": []})


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr("fusewire.blocking.sleep", pauses.append)
    return pauses


def refusal(status, code, **headers):
    return httpx.Response(status, json={"code": code, "detail": "no", "errors": []}, headers=headers)


def answering(*replies, retries=4):
    remaining = iter(replies)

    def answer(request):
        if isinstance(reply := next(remaining), Exception):
            raise reply
        return reply

    return Client("http://mock", retries=retries, transport=httpx.MockTransport(answer))


def test_pauses_grow_and_honour_retry_after(pauses):
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=25), usegmt=True)
    busy = [refusal(503, "overloaded", **{"Retry-After": text}) for text in ("7", soon)]
    assert answering(httpx.ConnectError("down"), httpx.Response(502), *busy, OK).devices() == {"devices": []}
    assert pauses[0] < pauses[1] < 1
    assert 7 <= pauses[2] < 9
    assert pauses[3] > 20


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (refusal(422, "invalid_tensor"), fusewire.InvalidTensor),
        (refusal(504, "deadline_exceeded"), fusewire.DeadlineExceeded),
        (refusal(503, "overloaded", **{"Retry-After": "3600"}), fusewire.Unavailable),
        (httpx.Response(404, text="<html>"), fusewire.FusewireError),
        (httpx.ReadTimeout("slow"), fusewire.Unreachable),
    ],
)
def test_what_waiting_will_not_mend_is_raised_at_once(reply, error, pauses):
    with pytest.raises(error):
        answering(reply, OK).devices()
    assert pauses == []


def test_retries_run_out():
    with pytest.raises(fusewire.Unreachable, match="mock/v1/devices"):
        answering(*[httpx.ConnectError("down")] * 3, OK, retries=2).devices()


class Lossy(httpx.HTTPTransport):
    losing = None

    def handle_request(self, request):
        losing, self.losing = self.losing, None
        if losing == "request":
            raise httpx.WriteError("reset")
        reply = super().handle_request(request)
        if losing == "reply":
            reply.read()
            raise httpx.ReadError("reset")
        return reply


def test_a_step_is_applied_once_whatever_is_lost(url):
    transport = Lossy()
    with Client(url, transport=transport) as client, client.context({"total": np.zeros(3, np.float32)}) as context:

        def step():
            return context.run(accumulator(), {"x": np.ones(3, np.float32)}, keep={"more": "total"})

        transport.losing = "request"
        assert step()["before"].tolist() == [0, 0, 0]
        transport.losing = "reply"
        with pytest.raises(fusewire.ReplyLost):
            step()
        assert step()["before"].tolist() == [-2, -2, -2]
        assert context.read("total").tolist() == [3, 3, 3]


def test_a_context_opens_though_the_reply_is_lost(url):
    transport = Lossy()
    transport.losing = "reply"
    with Client(url, transport=transport) as client, client.context({"total": np.ones(3, np.float32)}) as context:
        context.run(accumulator(), {"x": [1, 2, 3]}, keep={"more": "total"})
        assert context.read("total").tolist() == [2, 3, 4]
