"""python -m benchmarks [PART ...] measures, and rewrites the tables of docs/benchmarks.md."""

import re
import sys
from pathlib import Path

from benchmarks import builds, departures, gpu, jobs, kernels, picture, regions, steps, teacher
from benchmarks.common import ROOT, WORK


def machine():
    description = Path("/proc/cpuinfo").read_text()
    names, wide = re.findall(r"model name\s*: (.*)", description), " with AVX-512" * ("avx512f" in description)
    return f"Times are from {len(names)} cores of an {names[0]}{wide}."


PARTS = [machine, jobs.jobs, picture.picture, steps.steps, teacher.labels, kernels.cortex_m4f, kernels.sixteen_bits]
PARTS += [kernels.fixed_point, kernels.host, gpu.cuda]
PARTS += [regions.regions, builds.paper, departures.departures, builds.defaults, builds.cost]
PARTS += [builds.without_network, builds.commands]

parts, page = {part.__name__: part for part in PARTS}, ROOT / "docs" / "benchmarks.md"
if unknown := set(sys.argv[1:]) - set(parts):
    sys.exit(f"There is no part {unknown.pop()}: choose from {', '.join(parts)}.")
WORK.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or parts:
    result = parts[name]()
    print(f"\n{name}\n{result}", flush=True)
    before, start, rest = page.read_text().partition(f"<!-- {name} -->\n")
    page.write_text(f"{before}{start}{result}\n\n{rest[rest.index('<!-- end -->') :]}")
