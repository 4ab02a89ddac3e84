from icl_selectors import make_selector


def test_the_same_dtype_in_other_words_trains_once(tiny_encoder, requests_pool):
    def fitted(dtype):
        options = {"encoder": tiny_encoder, "epochs": 1, "head": "classification", "dtype": dtype}
        return make_selector("ttf", **options).fit(requests_pool[:20])

    automatic = fitted("auto")
    name = automatic.resolved_options()["dtype"]
    assert fitted(name).trained().folder == fitted(f"torch.{name}").trained().folder == automatic.trained().folder
