"""Fits the cost models to ONNX Runtime, LiteRT and OpenVINO, and writes src/backends/*/rates.h.

It quantizes small seeded graphs in several schemes, times the files on one thread, has count_work
list the work that the cost model finds in each, and solves for the rates. It needs an x86 CPU with
AVX-512 VNNI and cpuid_fault; on one with AVX2 alone, the rates for VNNI are derived. What the
folder holds already is not made or timed again.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from scipy.optimize import nnls

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/support"))

import cost_graphs  # noqa: E402
from clock import best_ms  # noqa: E402

from networks import session  # noqa: E402
from vendor_runtimes import openvino_model  # noqa: E402

BACK_ENDS = {
    "onnxruntime": cost_graphs.Onnx,
    "litert": cost_graphs.Tflite,
    "openvino": cost_graphs.Onnx,
}
HAS_VNNI = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
CPUS = ("avx2", "vnni")
AMOUNTS = ("calls", "products", "results", "inputs", "weights", "rows")
PASSES = 3
SLOW_PRODUCTS = 4e6  # the most for a scheme that may take a hundred times as long as float


def scheme(weights, activations, rounding="auto", granularity="channel", **more):
    return {
        "weights": {"type": weights, "granularity": granularity},
        "activations": {"type": activations, "rounding": rounding},
    } | more


def schemes_for(graph, target):
    some_in_float = [{"match": {"name": "some*"}, "activations": {"type": "float"}}]
    schemes = {"int8": scheme("int8", "int8")}
    if len({name[0] for name in graph.layers}) > 1:
        schemes["mixed"] = scheme("int8", "int8", rules=some_in_float)
    if not graph.convolves:
        schemes["weights"] = scheme("int8", "float")
        schemes["weights4"] = scheme("int4", "float", granularity="block")
    if target == "openvino":
        return schemes
    if graph.suffix == ".tflite" or not graph.convolves:
        schemes["dynamic"] = scheme("int8", "dynamic")
    if graph.products < SLOW_PRODUCTS:
        schemes["int16"] = scheme("int8", "int16")
    if not graph.convolves:
        schemes["blocks4"] = scheme("int4", "dynamic", granularity="block")
    if graph.suffix == ".onnx" and not graph.convolves:
        schemes["blocks"] = scheme("int8", "float", "none", "block")
    if graph.suffix == ".tflite" and graph.products < SLOW_PRODUCTS:
        activations = graph.pick("int8", "dynamic", "float")
        schemes["int4"] = scheme("int4", activations)
    return schemes


def make_files(folder, target, index, build):
    graph = cost_graphs.make(BACK_ENDS[target], index)
    folder.mkdir(parents=True)
    graph.save(folder / f"float{graph.suffix}")
    np.save(folder / "x.npy", graph.random.standard_normal(graph.input_shape, np.float32))
    for name, settings in schemes_for(graph, target).items():
        job = {"model": f"float{graph.suffix}", "output": name + graph.suffix, "effort": "fast"}
        job |= {"target": target, "calibration": {"data": "x.npy", "trust_scale": True}}
        (folder / f"{name}.yaml").write_text(json.dumps(job | settings))
    command = [build / "quantize", "run", "--quiet", "--no-cache", *sorted(folder.glob("*.yaml"))]
    subprocess.run(command, check=True, capture_output=True)


def open_file(path, x):
    if path.parents[1].name == "openvino":
        request = openvino_model(path, x.shape if int(path.parent.name) % 2 else None)
        request = request.create_infer_request()
        return lambda: request.infer(x, share_inputs=True, share_outputs=True)
    if path.suffix == ".onnx":
        loaded = session(path)
        return lambda: loaded.run(None, {"x": x})
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    given = interpreter.get_input_details()[0]["index"]
    taken = interpreter.get_output_details()[0]["index"]

    def run():
        interpreter.set_tensor(given, x)
        interpreter.invoke()
        interpreter.get_tensor(taken)

    return run


def time_files(folder, cpu):
    """Several passes, so that no file is timed only while the machine is busy."""
    record = folder / f"{cpu}.json"
    times = json.loads(record.read_text()) if record.exists() else {}
    files = [path for suffix in ("onnx", "tflite") for path in sorted(folder.glob(f"*/*.{suffix}"))]
    for done in range(PASSES):
        for path in files:
            own = times.setdefault(f"{path.parent.name}/{path.stem}", [])
            if len(own) <= done:
                run = open_file(path, np.load(path.with_name("x.npy")))
                run()
                own.append(1e6 * best_ms(run, 0.004))
        record.write_text(json.dumps(times))


def time_on(folder, cpu):
    environment = dict(os.environ)
    if cpu == "avx2" and HAS_VNNI:
        environment["LD_PRELOAD"] = str(folder / "hide_avx512.so")
        source = Path(__file__).with_name("hide_avx512.c")
        subprocess.run(
            ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", environment["LD_PRELOAD"]],
            check=True,
        )
    command = [sys.executable, __file__, folder, "--only-time", cpu]
    subprocess.run(command, env=environment, check=True)
    return {
        name: min(each) for name, each in json.loads((folder / f"{cpu}.json").read_text()).items()
    }


def count_work(folder, build):
    """For each CPU and file, the amounts by kind, form and name."""
    command = [build / "tests/count_work", *sorted(folder.glob("*/*.yaml"))]
    work = {cpu: {} for cpu in CPUS}
    for line in subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines():
        if line.startswith("#"):
            path, cpu, model = line[2:].rsplit(maxsplit=2)
            name = f"{Path(path).parent.name}/{'float' if model == 'float' else Path(path).stem}"
            amounts = work[cpu][name] = defaultdict(float)
            continue
        kind, form, *numbers = line.split()
        for amount, number in zip(AMOUNTS, map(float, numbers), strict=True):
            if number:
                amounts[kind, form, amount] += number
    return work


def solve(counts, times):
    """Non-negative least squares, reweighted towards the logarithm's error and against outliers."""
    scales = np.linalg.norm(counts / times[:, None], axis=0) + 1e-30
    weights = 1 / times
    for _ in range(5):
        rates = nnls(counts * weights[:, None] / scales, times * weights, maxiter=10**5)[0] / scales
        expected = np.maximum(counts @ rates, times / 10)
        weights = 1 / np.sqrt(times * expected * np.hypot(1, np.log(expected / times) / 0.15))
    return rates


def fit(work, times, label):
    """Prints the error on graphs that a fit has not seen, and gives the rates from all graphs."""
    names, terms = sorted(work), sorted({term for amounts in work.values() for term in amounts})
    counts = np.array([[work[name].get(term, 0) for term in terms] for name in names])
    measured = np.array([times[name] for name in names])
    held = np.array([int(name.split("/")[0]) % 5 == 0 for name in names])
    errors = dict(
        zip(names, counts @ solve(counts[~held], measured[~held]) / measured, strict=True)
    )
    by_scheme = defaultdict(list)
    for name in np.array(names)[held]:
        graph, scheme_name = name.split("/")
        by_scheme[scheme_name].append(abs(np.log(errors[name] / errors[f"{graph}/float"])))
    del by_scheme["float"]
    for name, each in sorted(by_scheme.items()):
        median, most = np.exp(np.percentile(each, [50, 90]))
        print(f"{label} {name:9} speed-up off by {median:.2f}x, at the 90th percentile {most:.2f}x")
    rates = defaultdict(dict)
    for (kind, form, amount), rate in zip(terms, solve(counts, measured), strict=True):
        rates[kind, form][amount] = rate
    return rates


def on_arm(avx2, kind, form):
    """Not measured. NEON has half of AVX2's lanes. Where AVX2 widens codes to multiply them, both
    runtimes have kernels with SDOT or UDOT, at four products for each of a float's; three are
    counted. Their depthwise kernels multiply 8 codes and widen the sums, at float's pace."""
    rates = {
        amount: rate * (1 if amount == "calls" else 2) for amount, rate in avx2[kind, form].items()
    }
    in_float = 2 * avx2.get((kind, "FLOAT"), {}).get("products", 0)
    if "products" not in rates or "POOL" in kind or not in_float:
        return rates
    if kind == "DEPTHWISE" and form == "INT8":
        rates["products"] = min(rates["products"], in_float)
    elif "DEPTHWISE" not in kind and form in ("INT8", "DYNAMIC", "BLOCKS"):
        rates["products"] = min(rates["products"], max(in_float / 3, rates["products"] / 3))
    return rates


def on_vnni(avx2, kind, form):
    """Not measured. AVX-512 has twice the lanes, and VNNI needs half the instructions or fewer."""
    gain = 4 if form == "INT8" and "DEPTHWISE" not in kind and "POOL" not in kind else 2
    return avx2[kind, form] | {"products": avx2[kind, form].get("products", 0) / gain}


def write_rates(path, avx2, vnni=None):
    vnni = vnni or {key: on_vnni(avx2, *key) for key in avx2}
    lines = [
        "/* Written by tests/bench/fit_costs.py. For each kernel, on AVX2, VNNI and Arm, the",
        " * nanoseconds for a call, a product, a result, an input, a weight and a row. */",
        '#include "plan/cost/work.h"',
        "",
        "/* clang-format off */",
        "static const ptq_kernel_rates rates[] = {",
    ]
    for kind, form in sorted(avx2.keys() & vnni.keys()):
        on_cpus = avx2[kind, form], vnni[kind, form], on_arm(avx2, kind, form)
        rows = [", ".join(f"{rates.get(amount, 0):.3g}" for amount in AMOUNTS) for rates in on_cpus]
        lines.append(f"    {{PTQ_{kind}, PTQ_FORM_{form},")
        lines += [f"     {{{rows[0]}}},", f"     {{{rows[1]}}},", f"     {{{rows[2]}}}}},"]
    path.write_text("\n".join([*lines, "};", "/* clang-format on */", ""]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the graphs and their times")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--graphs", type=int, default=880)
    parser.add_argument("--only", choices=BACK_ENDS, action="append")
    parser.add_argument("--only-time", choices=CPUS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only_time:
        return time_files(args.folder, args.only_time)
    for name in args.only or BACK_ENDS:
        folder = args.folder.resolve() / name
        for index in range(args.graphs):
            if not (folder / str(index)).exists():
                make_files(folder / str(index), name, index, args.build)
        work = count_work(folder, args.build)
        timed = CPUS if HAS_VNNI else CPUS[:1]
        rates = [fit(work[cpu], time_on(folder, cpu), f"{name} {cpu}") for cpu in timed]
        write_rates(ROOT / "src/backends" / name / "rates.h", *rates)
    return None


if __name__ == "__main__":
    main()
