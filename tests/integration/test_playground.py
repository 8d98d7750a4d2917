"""The playground in headless Chromium, which can resolve no host."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.product.samples import onnx_model
from tests.service.servers import Server

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        path = shutil.which("chromium") or pytest.fail("chromium is not on PATH")
        yield playwright.chromium.launch(executable_path=path, args=[offline])


@pytest.fixture
def blank(browser):
    """Fails the test if a script throws, or anything is asked of another host."""
    faults = []
    with browser.new_context(viewport={"width": 1500, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(180_000)
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: request.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(request)
        )
        yield page
    assert faults == []


@pytest.fixture
def page(blank, url):
    blank.goto(url)
    settle(blank)
    return blank


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page.locator("#problems li").all_inner_texts()


def run(page, text):
    page.fill("textarea", text)
    page.keyboard.press("Control+Enter")
    return settle(page)


def request_of(*nodes, dtype="float32", x="[1, -2]"):
    """One node a line, from line 2."""
    lines = ",\n".join(json.dumps(node) for node in nodes)
    declared = json.dumps({"x": {"dtype": dtype, "shape": [2]}})
    return f'{{"graph": {{"inputs": {declared}, "nodes": [\n{lines}\n], "outputs": ["y"]}},\n"inputs": {{"x": {x}}}}}'


def test_every_example_is_drawn_and_timed_fused_and_unfused(page):
    for name in page.locator("#examples option:not([hidden])").all_inner_texts():
        page.select_option("#examples", name)
        assert settle(page) == [], name
        assert page.locator("#drawing .kernel").count() >= 1
        expect(page.locator("#timing .bar")).to_have_count(2)
        expect(page.locator("#steps .time").last).to_contain_text("s")


def test_clicking_a_kernel_shows_its_source_and_why_fusion_stopped(page):
    node = page.locator("#drawing .node[data-step]").last
    node.click()
    step = page.locator("#steps details").nth(int(node.get_attribute("data-step")))
    expect(step.locator(".source")).to_contain_text("kernel")
    expect(step.locator(".reason")).to_be_visible()
    expect(page.locator("#drawing .chosen")).to_have_attribute("data-step", node.get_attribute("data-step"))


def test_outputs_are_shown_exactly(page):
    negate = {"op": "Neg", "inputs": ["x"], "outputs": ["y"]}
    assert run(page, request_of(negate, dtype="int64", x="[9007199254740993, -2]")) == []
    expect(page.locator(".output code")).to_have_text("-9007199254740993, 2")
    assert run(page, request_of(negate, dtype="float16", x="[Infinity, 0.375]")) == []
    expect(page.locator(".output code")).to_have_text("-Infinity, -0.375")


def test_host_steps_and_the_plans_inside_a_branch_are_shown(page):
    branches = {
        f"{side}_branch": {"nodes": [{"op": op, "inputs": ["x"], "outputs": [side]}], "outputs": [side]}
        for side, op in {"then": "Neg", "else": "Abs"}.items()
    }
    total = {"op": "ReduceSum", "inputs": ["x"], "outputs": ["total"], "backend": "host"}
    below = {"op": "Less", "inputs": ["total", 0], "outputs": ["below"]}
    choice = {"op": "If", "inputs": ["below"], "outputs": ["y"], "attributes": branches}
    assert run(page, request_of(total, below, choice)) == []
    expect(page.locator(".output code")).to_have_text("-1, 2")
    expect(page.locator("#steps")).to_contain_text("ReduceSum, on the host")
    branch = page.locator("#steps details", has=page.locator(".ops", has_text="If"))
    branch.locator("summary").click()
    expect(branch.locator(".source")).to_have_count(2)
    expect(branch.locator(".time")).to_contain_text("s")


def test_problems_mark_their_lines(page):
    relu = {"op": "Relu", "inputs": ["x"], "outputs": ["t"]}
    (problem,) = run(page, request_of(relu, {"op": "Sofmax", "inputs": ["t"], "outputs": ["y"]}))
    assert problem.startswith("Line 3")
    assert "Softmax" in problem
    expect(page.locator(".line.wrong")).to_contain_text("Sofmax")

    assert run(page, request_of(relu | {"outputs": ["y"]}, x="[1, 2, 3]"))[0].startswith("Line 4")
    assert run(page, '{"graph":\n{"inputs": {}\n"nodes": []}}')[0].startswith("Line 3Expected a comma")


def test_names_stay_text(page):
    assert run(page, request_of({"op": "Relu", "name": MARKUP, "inputs": ["x"], "outputs": ["y"]})) == []
    expect(page.locator("#drawing")).to_contain_text(MARKUP)
    assert MARKUP in run(page, request_of({"op": "Add", "name": MARKUP, "inputs": ["x"], "outputs": ["y"]}))[0]
    expect(page.locator("main img")).to_have_count(0)


def test_a_dropped_onnx_file_runs_and_a_large_one_is_drawn_by_kernel(page):
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(bytes)], "my model.onnx"));
        document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
    }"""
    page.evaluate(drop, list(onnx_model(depth=100)))
    assert settle(page) == []
    assert json.loads(page.input_value("textarea"))["graph_id"] == "playground-my_model"
    expect(page.locator(".output")).to_contain_text("v100 float32 [1, 2]")
    assert page.locator("#drawing .node").count() < 10


@pytest.fixture
def proxied(tmp_path):
    """The address of a server that wants a key, behind a proxy that strips /ml."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith("/ml/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = httpx.request(
                self.command, server.url + self.path[3:], headers=dict(self.headers), content=body, timeout=None
            )
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward

    server = Server(tmp_path, api_key="secret", root_path="/ml")
    with server, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield f"http://127.0.0.1:{proxy.server_port}/ml/"
        proxy.shutdown()


def test_it_and_the_api_reference_work_behind_a_key_and_a_prefix(blank, proxied):
    blank.goto(proxied)
    assert "key" in settle(blank)[0]
    blank.fill("#key", "secret")
    blank.keyboard.press("Enter")
    assert settle(blank) == []
    expect(blank.locator("#timing .bar")).to_have_count(2)

    blank.click("text=API reference")
    blank.wait_for_selector(".opblock-summary-path[data-path='/v1/run']")
