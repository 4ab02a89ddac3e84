"""Tasks defined here, for shapes that users' definitions can have."""


def own_task(data, kind=None, **settings):
    """A task such as users write, with `train` as its pool."""
    import datasets
    from lm_eval.api.task import ConfigurableTask

    loaded = {split: datasets.Dataset.from_list(docs) for split, docs in data.items()}
    config = {"task": "t", "custom_dataset": lambda **_: loaded, "test_split": "test", "fewshot_split": "train"}
    return (kind or ConfigurableTask)(config=config | {"doc_to_text": "{{text}}:", "doc_to_target": "value"} | settings)


def read_task(data, **settings):
    from icl_selectors.harness.tasks.task_rows import TaskRows
    from icl_selectors.selection.options import Options

    return TaskRows(own_task(data, **settings), Options(), 0)
