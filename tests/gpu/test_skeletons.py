"""Each skeleton gives the interpreter's results, under every schedule."""

import pytest

from engine.codegen.gpu.core_schedules import CORE_TILES
from engine.codegen.gpu.features import EMULATED, WIDE_MATRICES
from engine.codegen.gpu.tile_schedules import TILES
from tests.gpu.cases import ATTENTIONS, CORE_PRODUCTS, NARROW, PORTABLE, PORTABLE_PRODUCTS, ROWS, WIDE, matmul


def require_tile(engine, tile):
    if tile.is_wide and WIDE_MATRICES not in engine.default_device.target.features:
        pytest.skip("the device has no wgmma")


@pytest.mark.parametrize("name", ROWS)
def test_rows(gpu_family_engine, name):
    ROWS[name].check(gpu_family_engine)


@pytest.mark.parametrize("name", PORTABLE_PRODUCTS)
def test_portable_contraction(portable_engine, name):
    assert "void contraction" in PORTABLE_PRODUCTS[name].check(portable_engine)[-1]


@pytest.mark.parametrize("tile", [tile for tile in TILES if tile.local_bytes(4) <= PORTABLE.local_bytes], ids=str)
def test_portable_tile(portable_engine, tile):
    matmul(tile.rows + 3, 2 * tile.depth + 1, tile.columns + 4).check(portable_engine, tile)


@pytest.mark.parametrize("name", CORE_PRODUCTS)
def test_mma(cores_engine, name):
    assert "void mma_" in CORE_PRODUCTS[name].check(cores_engine, NARROW)[-1]


@pytest.mark.parametrize("name", [name for name in CORE_PRODUCTS if "inputs" not in name])
def test_wgmma(cores_engine, name):
    require_tile(cores_engine, WIDE)
    assert "void wgmma_" in CORE_PRODUCTS[name].check(cores_engine, WIDE)[-1]


@pytest.mark.parametrize("tile", CORE_TILES, ids=str)
def test_core_tile(cores_engine, tile):
    require_tile(cores_engine, tile)
    if EMULATED in cores_engine.default_device.target.features and CORE_TILES.index(tile) % 4:
        pytest.skip("the twins are slow to build, so they try a sample")
    depth = 64 * tile.slices * tile.stages + 8
    matmul(tile.rows + 3, depth, tile.columns + 4, precision="float16").check(cores_engine, tile)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(cores_engine, name):
    assert sum("void attention" in source for source in ATTENTIONS[name].check(cores_engine)) == 1
