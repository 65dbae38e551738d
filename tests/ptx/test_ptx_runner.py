"""The PTX runner gives right answers, and catches the mistakes that a GPU would punish."""

import functools
import re
from unittest import mock

import numpy as np
import pytest

from tests import ptx
from tests.ptx import ORDERS, Counts, Kernel, KernelFault, LaunchError, UnsupportedPtx
from tests.ptx import fake_cupy as cupy

ptx.require_tools()

from numba_cuda_mlir import cuda, tools  # noqa: E402
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof  # noqa: E402

ALL_LANES = 0xFFFFFFFF
every_order = pytest.mark.parametrize("order", ORDERS)


@functools.cache
def compile_ptx(function, signature) -> str:
    with mock.patch.object(tools, "get_gpu_compute_capability", lambda as_=str: (9, 0) if as_ is tuple else "sm_90"):
        text = cuda.compile_ptx(function, signature, cc=(9, 0), device=False)[0]
    return text if isinstance(text, str) else text.decode()


def flatten(*arguments) -> tuple:
    flat = []
    for each in arguments:
        if isinstance(each, np.generic):
            flat.append(each)
        else:
            flat += [each, each, *np.int64([0, *each.shape, *(step // each.itemsize for step in each.strides)])]
    return tuple(flat)


def run(function, grid, block_size, *arguments, **options):
    kernel = Kernel(compile_ptx(function, tuple(map(typeof, arguments))))
    kernel.launch(grid, (block_size,), flatten(*arguments), **options)


def handwritten(body: str, preamble: str = "") -> Kernel:
    """A kernel that loads its thread's three words into a, b and c, runs `body` and stores d over the first."""
    return Kernel(f"""{preamble}
    .visible .entry handwritten(.param .u64 words) .maxntid 64, 1, 1 {{
        .reg .b64 at, a, b, c, d; .reg .b32 lane; .reg .pred p, q;
        mov.u32 lane, %tid.x; ld.param.u64 at, [words]; mad.wide.u32 at, lane, 24, at;
        ld.global.u64 a, [at]; ld.global.u64 b, [at+8]; ld.global.u64 c, [at+16];
        {body};
        st.global.u64 [at], d;
    }}""")


def evaluate(kernel: Kernel, rows, **options) -> list[int]:
    words = np.array([[word % 2**64 for word in (*row, 0, 0, 0)[:3]] for row in rows], np.uint64)
    kernel.launch((1,), (len(rows),), [words], **options)
    return words[:, 0].view(np.int64).tolist()


# ---- Compiled kernels ----


def histogram(codes, counts, n_odd):
    bins = cuda.shared.array(0, np.int32)
    thread, column = cuda.threadIdx.x, cuda.blockIdx.y
    bins[thread] = 0
    cuda.syncthreads()
    for row in range(cuda.blockIdx.x * 64 + thread, codes.shape[1], 64 * cuda.gridDim.x):
        cuda.atomic.add(bins, np.int64(codes[column, row]), 1)
    odd = cuda.syncthreads_count(thread & 1)
    cuda.atomic.add(counts, (column, thread), bins[thread])
    cuda.atomic.max(n_odd, 0, odd)


@every_order
def test_shared_histogram_on_a_2d_grid(order):
    codes = np.random.default_rng(0).integers(0, 64, (3, 1000), dtype=np.int8)
    counts, n_odd = np.zeros((3, 64), np.int32), np.zeros(1, np.int32)
    run(histogram, (4, 3), 64, codes, counts, n_odd, shared_bytes=256, order=order)
    assert counts.tolist() == [np.bincount(column, minlength=64).tolist() for column in codes]
    assert n_odd[0] == 32


def warp_operations(values, out):
    i, lane = cuda.grid(1), cuda.laneid
    total = values[i]
    for power in range(5):
        below = cuda.shfl_up_sync(ALL_LANES, total, 1 << power)
        if lane >= 1 << power:
            total += below
    out[0, i] = total
    out[1, i] = cuda.shfl_xor_sync(ALL_LANES, values[i], 5)
    out[2, i] = cuda.shfl_down_sync(ALL_LANES, values[i], 3)
    out[3, i] = cuda.popc(cuda.match_any_sync(ALL_LANES, values[i] & 3))
    out[4, i] = cuda.popc(cuda.ballot_sync(ALL_LANES, values[i] > 0))
    if lane >= 8:
        out[5, i] = cuda.shfl_sync(cuda.activemask(), values[i], 31)


@every_order
def test_warp_operations(order):
    values = np.random.default_rng(0).integers(-(2**50), 2**50, (6, 32))
    out, lanes = np.zeros((6, 6, 32), np.int64), np.arange(32)
    run(warp_operations, (3,), 64, values.ravel(), out.reshape(6, -1), order=order)
    assert (out[0] == values.cumsum(1)).all()
    assert (out[1] == values[:, lanes ^ 5]).all()
    assert (out[2] == values[:, np.where(lanes < 29, lanes + 3, lanes)]).all()
    assert (out[3] == (values[:, :, None] & 3 == values[:, None, :] & 3).sum(2)).all()
    assert (out[4] == (values > 0).sum(1, keepdims=True)).all()
    assert (out[5] == np.where(lanes >= 8, values[:, 31:], 0)).all()


PRIMES = np.array([2, 3, 5, 7], np.int16)


def float_formula(x, scale, offset, out):
    i = cuda.threadIdx.x
    scratch = cuda.local.array(4, np.float64)
    for j in range(4):
        scratch[j] = np.float64(x[i] / scale) / PRIMES[(i + j) & 3]
    out[i] = scratch[(i + offset) & 3]


def test_floats_narrow_scalars_constants_and_local_memory():
    x, out, i = np.random.default_rng(0).normal(size=40).astype(np.float32), np.zeros(40), np.arange(40)
    run(float_formula, (1,), 40, x, np.float32(0.3), np.int8(-3), out)
    assert (out == (x / np.float32(0.3)).astype(np.float64) / PRIMES[(2 * i - 3) & 3]).all()


def broadcast(out, synchronize):
    cell = cuda.shared.array(1, np.int32)
    if cuda.threadIdx.x < 32:
        total = cuda.popc(cuda.ballot_sync(ALL_LANES, True))
        if cuda.threadIdx.x == 0:
            cell[0] = total
    if synchronize:
        cuda.syncthreads()
    cuda.syncwarp()
    out[cuda.grid(1)] = cell[0]


@pytest.mark.parametrize("synchronize", [True, False])
def test_missing_barrier_shows_in_some_order(synchronize):
    right = {}
    for order in ORDERS:
        out = np.zeros(8 * 64, np.int32)
        run(broadcast, (8,), 64, out, np.bool_(synchronize), order=order)
        right[order] = (out == 32).all()
    assert right == {"forward": True, "reverse": synchronize, "shuffle": synchronize}


def take_tickets(counter, tickets):
    tickets[cuda.grid(1)] = cuda.atomic.add(counter, 0, 1)


def test_orders_differ_and_a_seed_repeats():
    def tickets(**options):
        out = np.zeros(4 * 48, np.int32)
        run(take_tickets, (4,), 48, np.zeros(1, np.int32), out, **options)
        return out.tolist()

    assert tickets(order="forward") == tickets(order="reverse")[::-1] == list(range(192))
    assert tickets(order="shuffle", seed=1) == tickets(order="shuffle", seed=1) != tickets(order="shuffle", seed=2)
    assert sorted(tickets(order="shuffle")) == list(range(192))


def reach(out, indices):
    first, second = cuda.shared.array(4, np.int32), cuda.shared.array(4, np.int32)
    private = cuda.local.array(4, np.int32)
    if indices[0] == -1:
        raise ValueError("planted")
    first[indices[1]] = second[indices[0] & 3] = private[indices[2]] = 1
    out[indices[0]] = first[indices[3]] + second[indices[3]] + private[indices[3]]


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([4, 0, 0, 0], "out-of-bounds global access, at byte 16 .*`st.global"),
        ([0, 4, 0, 0], "out-of-bounds shared access, at byte 16 .*`st.shared"),
        ([0, 0, 4, 0], "out-of-bounds local access, at byte 16 .*`st.local"),
        ([-1, 0, 0, 0], "error code"),
    ],
)
def test_faults_name_the_kernel_and_instruction(indices, message):
    out = np.zeros(64, np.int32)[:4]
    with pytest.raises(KernelFault, match=f"reach.*{message}"):
        run(reach, (1,), 1, out, np.array(indices))
    run(reach, (1,), 1, out, np.zeros(4, np.int64))
    assert out[0] == 3


def gather(source, step, out):
    i = cuda.grid(1)
    if cuda.laneid < 16:
        cuda.atomic.add(out, 0, source[i * step])


@pytest.mark.parametrize(("step", "sectors"), [(1, 2), (8, 16)])
def test_counts(step, sectors):
    counts, source = Counts(), cupy.ones(1024, np.int32)._values
    run(gather, (2,), 64, source, np.int64(step), np.zeros(1, np.int32), counts=counts)
    assert (counts.launches, counts.global_atomics, counts.shared_atomics) == (1, 64, 0)
    assert counts.sectors == 4 * (sectors + 1)
    assert 0.5 < counts.active_share < 1


# ---- Single instructions, at the edges where C and PTX disagree ----


def f32(value) -> int:
    return int(np.float32(value).view(np.uint32))


def f64(value) -> int:
    return int(np.float64(value).view(np.int64))


NAN32, NAN64, POISON = f32(np.nan), f64(np.nan), 0xA5A5A5A5A5A5A5A5 - 2**64
AS_BITS = "; selp.b64 d, 1, 0, p; @q add.s64 d, d, 2"
INSTRUCTIONS = {
    "cvt.rz.f32.f64 d, a": {(f64(0.1),): f32(0.1) - 1, (f64(1e300),): f32(np.inf) - 1},
    "cvt.rm.f32.f64 d, a": {(f64(0.1),): f32(0.1) - 1, (f64(-0.1),): f32(-0.1)},
    "cvt.rp.f32.s64 d, a": {(2**24 + 1,): f32(2**24 + 2)},
    "cvt.rz.f64.u64 d, a": {(-1,): f64(2.0**64) - 1, (0,): 0},
    "cvt.rm.f64.u64 d, a": {(0,): 0},
    "cvt.rni.s32.f64 d, a": {(f64(2.5),): 2, (f64(1e30),): 2**31 - 1, (f64(-np.inf),): -(2**31)},
    "cvt.rzi.u64.f32 d, a": {(f32(-3),): 0, (f32(2.0**63),): -(2**63), (f32(np.inf),): -1},
    "cvt.sat.u8.s32 d, a": {(-5,): 0, (300,): 255},
    "cvt.f32.f16 d, a": {(0xC100,): f32(-2.5)},
    "add.rp.f64 d, a, b": {(f64(1), f64(1e-30)): f64(1) + 1},
    "fma.rn.f32 d, a, b, c": {(f32(1 + 2**-12), f32(1 - 2**-13), f32(-1)): f32(2**-13 - 2**-25)},
    "min.f64 d, a, b": {(0, f64(-0.0)): f64(-0.0), (NAN64, f64(2)): f64(2), (f64(2), NAN64): f64(2)},
    "copysign.f32 d, a, b": {(f32(-1), f32(3)): f32(-3)},
    "mul.hi.u64 d, a, b": {(-1, -1): -2},
    "mul.hi.s32 d, a, b": {(-(2**31), 4): -2},
    "mad.wide.s16 d, a, b, c": {(0xFFFF, 3, 1): -2},
    "div.s64 d, a, b": {(-7, 2): -3, (-(2**63), -1): -(2**63), (1, 0): POISON},
    "sad.u32 d, a, b, c": {(3, 10, 100): 107},
    "shr.s32 d, a, b": {(-8, 40): -1},
    "shl.b64 d, a, b": {(1, 64): 0},
    "shf.l.wrap.b32 d, a, b, c": {(0x80000000, 1, 33): 3},
    "shf.r.clamp.b32 d, a, b, c": {(5, 9, 40): 9},
    "clz.b32 d, a": {(0,): 32, (1,): 31},
    "bfind.s32 d, a": {(-1,): 2**32 - 1, (-5,): 2},
    "bfind.shiftamt.u64 d, a": {(1,): 63, (0,): 2**32 - 1},
    "brev.b32 d, a": {(6,): 0x60000000},
    "bfe.s32 d, a, b, c": {(0xF0, 4, 4): -1, (0xF0, 4, 0): 0, (0x80000000, 30, 8): -2},
    "bfi.b32 d, a, b, c, 8": {(0xFFF, 1, 4): 0xFF1, (0xFF, 0, 28): 0xF0000000},
    "prmt.b32 d, a, b, c": {(0x33221180, 0x77665544, 0x8741): 0xFF774411},
    "lop3.b32 d, a, b, c, 0xCA": {(0xF0, 0xCC, 0xAA): 0xCA},
    "ld.global.nc.v2.s8 {c, d}, [at]": {(0x8001,): -128},
    "setp.ne.f32 p|q, a, b" + AS_BITS: {(NAN32, 0): 2, (f32(1), 0): 1},
    "setp.ne.u32 q, c, 0; setp.ltu.and.f64 p|q, a, b, !q" + AS_BITS: {(NAN64, 0, 0): 1, (0, 0, 0): 2, (0, 0, 1): 0},
    "testp.subnormal.f32 p, a; testp.finite.f32 q, a" + AS_BITS: {(1,): 3, (0,): 2, (NAN32,): 0},
    "atom.global.inc.u32 c, [at], b; ld.global.u32 d, [at]": {(4, 5): 5, (5, 5): 0},
    "shfl.sync.down.b32 d, a, 1, 0x1e1f, -1": {(10,): 11, (11,): 11, (12,): 13, (13,): 13},
    "shfl.sync.idx.b32 d, a, 9, 31, -1": {(1,): 0xA5A5A5A5},
    "redux.sync.min.s32 d, a, -1": {(4,): -2, (-2,): -2},
    "match.all.sync.b64 d|p, a, -1": {(7, 0): 3, (7, 1): 3},
    "setp.ne.u32 p, a, 0; @p vote.sync.ballot.b32 d, p, 2": {(0,): POISON, (1,): 2},
    ".shared .b8 cell[8]; ld.shared.u64 d, [cell]": {(): POISON},
    "mov.b64 d, 1; { .reg .b64 d; mov.b64 d, 2; }  add.s64 d, d, 0": {(): 1},
    "mov.b64 d, 0; T: .branchtargets A, B; brx.idx a, T; A: add.s64 d, d, 1; B: add.s64 d, d, 2": {(0,): 3, (1,): 2},
}


@pytest.mark.parametrize("body", INSTRUCTIONS)
def test_instruction(body):
    assert evaluate(handwritten(body), INSTRUCTIONS[body]) == list(INSTRUCTIONS[body].values())


def test_called_function_can_wait_and_read_module_data():
    function = """.global .u64 bonus[2] = {0, 100};
    .func (.param .b64 result) swap(.param .b64 given) {
        .reg .b64 x<2>;
        ld.param.u64 x0, [given]; shfl.sync.bfly.b32 x0, x0, 1, 31, -1; ld.global.u64 x1, [bonus+8];
        add.s64 x0, x0, x1; st.param.b64 [result+0], x0; ret;
    }"""
    call = (
        "{ .param .b64 in; .param .b64 out; st.param.b64 [in], a; call.uni (out), swap, (in); ld.param.b64 a, [out]; }"
    )
    assert evaluate(handwritten(f"{call} {call} {call} mov.b64 d, a", function), [(1,), (2,)]) == [302, 301]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.u32 d, [at+2]", "misaligned global"),
        ("@p bar.sync 0; @!p bar.sync 0", "deadlock: thread 0 waits at another barrier"),
        ("@p vote.sync.any.pred q, p, 3; bar.sync 0", "names lane 1, which waits elsewhere .at `bar.sync 0`"),
        ("bar.warp.sync 1", "leaves out the lane itself"),
        ("AGAIN: @p bra AGAIN", "endless loop"),
    ],
)
def test_handwritten_faults(body, message):
    kernel = handwritten(f"setp.eq.u32 p, lane, 0; {body}")
    kernel.max_turns = 10**5
    with pytest.raises(KernelFault, match=message):
        evaluate(kernel, [(), ()])


@pytest.mark.parametrize("body", ["wgmma.fence.sync.aligned", "div.approx.f32 d, a, b", "mov.u64 d, %clock64"])
def test_unknown_or_inexact_instructions_are_refused(body):
    with pytest.raises(UnsupportedPtx):
        handwritten(body)


def test_missing_tool_skips_but_fails_in_ci(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="no C compiler"):
        ptx.require_tools()
    monkeypatch.setenv("CI", "1")
    with pytest.raises(pytest.fail.Exception, match="no C compiler"):
        ptx.require_tools()


# ---- Launches through the CuPy stand-in ----


def test_raw_module_runs_the_ptx_and_checks_the_launch(machine, tmp_path):
    text = compile_ptx(take_tickets, (typeof(np.zeros(1, np.int32)),) * 2)
    (tmp_path / "tickets.ptx").write_text(text)
    (tmp_path / "tickets.cubin").touch()
    name = re.search(r"\.entry (\w+)", text)[1]
    kernel = cupy.RawModule(path=str(tmp_path / "tickets.cubin")).get_function(name)
    tickets = cupy.empty(8, np.int32)
    good = flatten(cupy.zeros(1, np.int32), tickets)

    machine.order, machine.counting = "reverse", True
    kernel((2,), (4,), good, shared_mem=0)
    assert tickets.get().tolist() == [7, 6, 5, 4, 3, 2, 1, 0]
    assert (machine.launches, machine.syncs, machine.bytes_to_host, machine.kernels[name].atomics) == (1, 1, 32, 8)

    for last, error in [(1, TypeError), (np.ones(1), TypeError), (np.int32(1), LaunchError), (np.nan, TypeError)]:
        with pytest.raises(error):
            kernel((1,), (1,), (*good[:-1], last))
    for grid, block, arguments, shared in [
        ((0,), (1,), good, 0),
        ((1, 65536), (1,), good, 0),
        ((1,), (1025,), good, 0),
        ((1,), (1,), good[:-1], 0),
        ((1,), (1,), good, 48 * 1024 + 1),
    ]:
        with pytest.raises(LaunchError):
            kernel(grid, block, arguments, shared_mem=shared)
    with pytest.raises(LaunchError, match="outside 1 to 64"):
        evaluate(handwritten("ret"), [()] * 65)
