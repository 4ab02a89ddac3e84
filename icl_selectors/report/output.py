"""Writes the report's files."""

from pathlib import Path

from icl_selectors.core.files import write_atomically
from icl_selectors.errors import SelectorError
from icl_selectors.report.build import Report
from icl_selectors.report.latex import latex_table
from icl_selectors.report.page import html_page
from icl_selectors.report.summary import audit_scores_csv, differences_csv, summary_csv, suspects_csv
from icl_selectors.report.terminal import terminal_text

FILES = {
    "summary.csv": summary_csv,
    "table.tex": latex_table,
    "report.html": html_page,
    "model_differences.csv": differences_csv,
    "suspects.csv": suspects_csv,
    "audit_scores.csv": audit_scores_csv,
}


def publish(report: Report, folder: Path) -> None:
    """Prints the tables, and writes into `folder` those of FILES that have something to say."""
    texts = {name: write(report) for name, write in FILES.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            if text:
                write_atomically(folder / name, text.encode(errors="replace"))
            else:
                (folder / name).unlink(missing_ok=True)  # an earlier report's
    except OSError as error:
        raise SelectorError(f"Cannot write to {folder} ({error.strerror}); choose another --output_path") from error
    print(terminal_text(report))  # last, since `| head` ends the command at its first print
    print(f"\nWrote {', '.join(filter(texts.get, FILES))} in {folder}")


def withdraw(folder: Path) -> None:
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
