import unittest
from pathlib import Path

import chart

DOCS = Path(__file__).resolve().parent.parent / "docs"


class ChartTest(unittest.TestCase):
    def test_reads_the_first_table_of_each_section(self) -> None:
        head = "| Case | Shape | Kiln ms | Speed-up |\n|---|---|---|---|\n"
        first, second = "| `scan`, f32 | 1,2 | 3 / 4 | 2.50x / 0.80x |\n", "| `b` | 1 | 1 | 9x |\n"
        markdown = f"## CPU\n{head}{first}\n{head}{second}## Notes\n"
        self.assertEqual(list(chart.panels(markdown)), [("CPU", [chart.Row("scan 1,2", [2.5, 0.8])])])

    def test_the_readme_shows_the_published_figures(self) -> None:
        drawn = chart.chart((DOCS / "performance.md").read_text())
        self.assertEqual((DOCS / "speed.svg").read_text().strip(), drawn)
