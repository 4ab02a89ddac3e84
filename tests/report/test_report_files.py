import csv
import re
import shutil
import subprocess

import pytest

from icl_selectors.cli import main
from icl_selectors.report.build import build_report
from icl_selectors.report.comparisons import add_published
from icl_selectors.report.output import terminal_text
from icl_selectors.report.wording import COLUMNS, Column
from icl_selectors.results.study_state import Published

WEAK, STRONG = [1] * 10 + [0] * 30, [1] * 30 + [0] * 10
AWKWARD = "=1+1 \\input{x} 50% a_b & $c #d ~^\x1b[31m"


def test_the_command_prints_a_table_and_writes_three_files(write_run, tmp_path, capsys):
    write_run("random", WEAK)
    write_run("bm25", STRONG)
    assert main(["report", str(tmp_path), "--baseline", "bm25", "--output_path", str(tmp_path / "out")]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("  random"))
    assert line.split()[:6] == ["random", "4", "25.0", "[14.2,", "40.2]", "-50.0*"]
    with (tmp_path / "out/summary.csv").open() as file:
        random = next(csv.DictReader(file))
    assert (random["score"], random["difference"], random["no_llm_accuracy"]) == ("0.25", "-0.5", "0.25")
    assert r"random & 25.0$^{*}$ {\scriptsize [14.2, 40.2]} \\" in (tmp_path / "out/table.tex").read_text()
    assert "25.0" in (tmp_path / "out/report.html").read_text()


def test_the_vote_and_the_differences_between_models_are_in_every_file(write_run, tmp_path, capsys):
    for model, scores in (("big", STRONG), ("mid", [1] * 13 + [0] * 27), ("small", WEAK)):
        write_run("bm25", scores, model=model, votes=WEAK, shots=1)
    assert main(["report", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    page = " ".join(re.sub(r"<[^<>]+>", " ", (tmp_path / "report.html").read_text()).split())
    assert "bm25 +50.0 [+31.1, +64.1] above the vote 50.0 66.7" in page
    assert "+50.0 * [+31.1, +64.1] &lt;0.001 separated mid ≈ small +7.5 [-3.1, +17.4] 0.250 about 97" in page
    assert printed.startswith("This report covers big, mid and small on quiz (40 docs), with 1 shot chosen by bm25.")
    assert "vote is the answer that they give with no model" in page
    _, _, small = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert (small["copy_rate"], small["accuracy_when_vote_wrong"], small["gain_over_vote"]) == ("1.0", "0.0", "0.0")
    assert (small["best_model"], small["best_model_lead"], small["docs_to_separate"]) == ("big", "0.5", "")
    *_, pair = csv.DictReader((tmp_path / "model_differences.csv").read_text().splitlines())
    assert [pair[key] for key in ("model", "other_model", "separated", "docs_to_separate")] == [
        "mid",
        "small",
        "False",
        "97",
    ]
    latex = (tmp_path / "table.tex").read_text()
    assert r"mid & small & +7.5 & [-3.1, +17.4] & about 97 \\" in latex
    assert "1 shots" not in (printed + latex + (tmp_path / "report.html").read_text()).lower()


def test_one_declaration_puts_a_field_of_the_record_in_every_output(write_run, report, monkeypatch):
    added = Column(field="unusable_rows", csv_name="unusable", heading="Unusable")
    monkeypatch.setattr("icl_selectors.report.wording.COLUMNS", (*COLUMNS, added))
    write_run("random", {"a": WEAK, "b": WEAK})  # from a release that did not record it
    for seed, rows in enumerate((1000, 3000)):
        write_run("bm25", {"a": WEAK, "b": WEAK}, seed=seed, record={"unusable_rows": rows})
    found = report("--average")
    assert [line["unusable"] for line in found.summary] == ["", "2000.0", "", "2000.0", "", "4000.0"]
    assert all(text in output for text in ("Unusable", "4,000") for output in (found.printed, found.page))


def test_names_stay_text(write_run, report):
    write_run("bm25", WEAK, model=AWKWARD)
    found = report()
    assert found.summary[0]["model"] == "'" + AWKWARD.replace("\x1b", r"\x1b")
    assert r"\textbackslash{}input\{x\} 50\% a\_b \& \$c \#d" in found.latex
    assert "\x1b" not in found.printed


def test_latex_has_short_labels_and_the_versions(write_run, report):
    for model in ("org/big", "org/small", "other/small"):
        write_run("knn", WEAK, model=model, record={"given_options": {"encoder": "sentence-transformers/mini"}})
    latex = report().latex
    assert all(rf"\textit{{{model}, 4 shots}}" in latex for model in ("big", "org/small", "other/small"))
    assert "\nknn(encoder=mini) & 25.0" in latex and "% big is org/big." in latex
    assert "Run with lm-evaluation-harness 0.4.13, Transformers 5.27.0 and icl-selectors 0.2.0.}" in latex
    assert r"\label{tab:scores}" in latex and r"\textbf" not in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_table_compiles(write_run, report, tmp_path):
    write_run("random", WEAK, model=AWKWARD)
    write_run("[odd]*", STRONG, model=AWKWARD)
    write_run("[odd]*", WEAK, model="[other]")
    table = report().latex
    source = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{table}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(source)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("paper", "task", "reason"),
    [
        ({}, {}, None),
        ({"model": "big"}, {}, "the paper's model is big"),
        ({"num_fewshot": 20}, {}, "the paper uses 20 shots"),
        ({}, {"docs": 1101}, "the paper scores 1,101 docs"),
        ({}, {"pool": 90000}, "the paper's pool has 90,000 rows"),
        ({}, {"caveat": "another dataset"}, "another dataset"),
    ],
)
def test_paper_values_are_marked_where_not_comparable(write_run, tmp_path, paper, task, reason):
    write_run("bm25", WEAK)
    report = build_report([tmp_path])
    tasks = {"quiz": {"metric": "acc", "docs": 40, "pool": 4990} | task}
    setting = {"source": "s", "model": "m", "num_fewshot": 4, "tasks": tasks, "scores": {"bm25": {"quiz": 32.1}}}
    add_published(report.panels, Published(**setting | paper))
    assert report.panels[0].rows[0].not_comparable == ([reason] if reason else [])
    assert ("(32.1)" if reason else " 32.1") in terminal_text(report)


@pytest.mark.parametrize(
    ("record", "reasons"),
    [
        ({"given_options": {"k1": 1.5}, "default_options": ["k1"]}, []),
        ({"given_options": {"device": "cpu"}}, []),
        ({"given_options": {"k1": 2, "b": 0.75}, "default_options": ["b"]}, ["the paper's bm25 is without k1=2"]),
        ({"given_options": {"twins": "keep", "dtype": "float32"}}, []),
    ],
)
@pytest.mark.parametrize("in_label", [True, False])
def test_an_option_does_not_remove_the_papers_value(write_run, tmp_path, record, reasons, in_label):
    write_run("bm25", WEAK, record=record)
    panels = build_report([tmp_path]).panels
    if not in_label:  # as when a study gives the options to all its selectors
        panels[0].rows[0].selector = "bm25"
    tasks, scores = {"quiz": {"metric": "acc", "docs": 40, "pool": 5000}}, {"bm25": {"quiz": 32}}
    add_published(panels, Published(source="s", model="m", num_fewshot=4, tasks=tasks, scores=scores))
    assert (panels[0].rows[0].published, panels[0].rows[0].not_comparable) == (0.32, reasons)
