"""Runs the definitions that lm-eval ships, on rows written here in their datasets' columns."""

from pathlib import Path

import pytest


class Run:
    def __init__(self, results):
        self.results, self.records = results, results.get("fewshot_sampler")
        self.name = next(iter(results["samples"]))

    @property
    def record(self):
        return self.records[self.name]

    def samples(self, name=None):
        return list({sample["doc_id"]: sample for sample in self.results["samples"][name or self.name]}.values())

    def shots(self, name=None):
        return [sample["fewshot"]["ids"] for sample in self.samples(name)]

    def prompts(self, name=None):
        return [sample["arguments"][0][0] for sample in self.samples(name)]


@pytest.fixture
def run(monkeypatch):
    """`data` maps splits to rows. For a suite, it is a function that gives them by dataset path and name."""
    import datasets
    import lm_eval.evaluator
    import lm_eval.tasks

    from icl_selectors import simple_evaluate

    shipped = Path(lm_eval.tasks.__file__).parent
    monkeypatch.setattr(lm_eval.evaluator, "add_env_info", lambda _results: None)  # takes seconds

    def evaluate(tasks, data=None, shots=1, selector="bm25", options=None, folder=None, model="dummy", **arguments):
        def load_dataset(path, name=None, **_settings):
            splits = data(path, name) if callable(data) else data
            return datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})

        monkeypatch.setattr(datasets, "load_dataset", load_dataset)
        tasks = tasks if isinstance(tasks, list) else [tasks]
        results = simple_evaluate(
            model=model,
            tasks=[str(shipped / task) if str(task).endswith(".yaml") else task for task in tasks],
            task_manager=lm_eval.tasks.TaskManager(include_defaults=False, include_path=folder and shipped / folder),
            num_fewshot=shots,
            fewshot_sampler=selector,
            fewshot_sampler_args=options,
            bootstrap_iters=0,
            **arguments,
        )
        return Run(results)

    return evaluate
