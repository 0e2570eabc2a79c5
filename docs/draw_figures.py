"""Run the worked examples, and save each figure under the name that its page shows.

MLNET_DATA=folder python docs/draw_figures.py
"""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

BLOCK = re.compile(r"```python\n(.*?)```(?:\s*!\[[^\]]*\]\(([^)]*)\))?", re.DOTALL)

for page in sorted(Path(__file__).resolve().parent.glob("*/*.md")):
    scope = {}
    with TemporaryDirectory() as scratch, chdir(scratch):
        for code, figure in BLOCK.findall(page.read_text(encoding="utf-8")):
            exec(code, scope)
            if figure:
                plt.savefig(page.parent / figure, dpi=90)
            plt.close("all")
