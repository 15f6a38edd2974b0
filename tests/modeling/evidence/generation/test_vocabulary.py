import copy

from mcreason.modeling.evidence.generation.sequences import Example


def test_empty_parts_are_dropped(generator):
    vocabulary = generator.vocabulary
    assert vocabulary.prompt(()) == vocabulary.prompt(("", " \n")) == [vocabulary.start]
    assert vocabulary.prompt(("", "why")) == [vocabulary.start, *vocabulary.encode("why"), *vocabulary.separator]


def test_a_long_prompt_loses_the_start_of_its_first_part(generator):
    vocabulary = generator.vocabulary
    cut = vocabulary.prompt(("a " * 100 + "b", "c d"))
    assert len(cut) == 48
    assert cut == vocabulary.prompt(("a " * 42 + "b", "c d"))


def test_a_cut_target_has_no_end_token_and_a_cut_option_has(generator):
    vocabulary = generator.vocabulary
    long = vocabulary.example(Example((), "a " * 20, ("b " * 20, "c"), 0))
    assert long.target == vocabulary.encode("a " * 12)
    assert long.options[0] == [*vocabulary.encode("b " * 11), vocabulary.end]
    assert vocabulary.example(Example((), "a")).target == [*vocabulary.encode("a"), vocabulary.end]


def test_text_never_becomes_a_special_or_an_end_token(generator):
    for vocabulary in (generator.vocabulary, copy.deepcopy(generator.vocabulary)):
        tokens = vocabulary.encode("a [SEP] [MASK][CLS]\n<|endoftext|>\n")
        assert not {vocabulary.start, vocabulary.end, vocabulary.mask} & set(tokens)
        assert "endoftext" in vocabulary.decode(tokens)


def test_which_tokens_may_be_written(generator):
    vocabulary = generator.vocabulary
    banned_first, banned_later, stops = vocabulary.rules(sentence=True)
    word, comma, *marks = (vocabulary.encode(text)[-1] for text in ("a", "a,", "a.", "a!", "a?"))
    unwritable = {*vocabulary.tokenizer.all_special_ids, *vocabulary.separator, vocabulary.size - 1} - {vocabulary.end}
    assert banned_later[list(unwritable)].all() and not banned_later[[word, comma, vocabulary.end, *marks]].any()
    assert banned_first[[*unwritable, comma, vocabulary.end, *marks]].all() and not banned_first[word]
    assert stops[[vocabulary.end, *marks]].all() and not stops[[word, comma]].any()
    assert vocabulary.rules(sentence=False).stops.nonzero().tolist() == [[vocabulary.end]]
    if vocabulary.mask is None:
        assert stops[vocabulary.encode('a."')[-1]] and banned_later[vocabulary.tokenizer.encode("\n\n")].all()
    else:
        assert banned_first[vocabulary.encode("ab")[-1]] and banned_later[vocabulary.tokenizer.vocab["[unused0]"]]
