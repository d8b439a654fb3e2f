"""The report of a grid: one table, heat maps, and its best combination."""

from pathlib import Path

from qtorch.runs import page, run_sections
from qtorch.runs.grid_summary import Grid
from qtorch.runs.page import Section
from qtorch.runs.spreadsheet import to_csv
from qtorch.support.files import write_atomically


def publish(folder: Path) -> None:
    grid = Grid(folder)
    write_atomically(folder / "results.csv", to_csv(grid.results_by_run()))
    results = Section("Results", tables={"": grid.results()}, on_terminal=True)
    results.links["Every run as CSV"] = folder / "results.csv"
    if "seed" in grid.swept:
        results.remarks.append("Means over seeds, ± a 95% interval.")
    maps = {f"Heat map: {name}": grid.heat_map(name) for name in grid.deciding if grid.keys}
    remark = "Darker cells are better." if all(map(grid.better, grid.deciding)) else ""
    if "seed" in grid.swept and grid.warnings():
        remark += " A star marks a mean that lacks some of its seeds."
    shown = {}
    if (best := grid.best()) is not None:
        job = next(job for job in grid.cells[best] if job.finished)
        shown = {grid.describe(job.settings, grid.keys) or "the first job": job.run}
        if grid.keys:
            results.text.append(
                f"The best {grid.configs[0]['objective']} is that of {next(iter(shown))}. "
                "A grid does not test whether that lead is more than luck."
            )
    details = run_sections.details(shown)
    details[0].title = "The best combination" if grid.keys else "One seed"
    sections = [
        results,
        Section("Warnings", grid.warnings(), on_terminal=True),
        Section("Heat maps", figures={**maps}, remarks=[remark]),
        run_sections.setup(grid.runs, grid.origin),
        run_sections.circuits(shown),
        *details,
    ]
    swept = f" over {', '.join(grid.swept)}" if grid.swept else ""
    description = f"A grid{swept}, in which {len(grid.runs)} of {len(grid.jobs)} runs finished."
    page.write(folder, run_sections.title(grid.configs, grid.origin), description, sections)
