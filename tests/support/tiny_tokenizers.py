"""Seeded tokenizers with every part that ptq follows, and text that tells them apart."""

import json
import random
import struct

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from tiny_checkpoints import PATTERNS, TEXT

FRAGMENTS = [
    *TEXT.split(),
    *"abetABI019.,!?'-_$^#<>[]",
    *[" "] * 30,
    *["  ", "   ", "\t", "\n", "\n\n", "\r\n", "\x0b", "\x1c", "\x85", "\xa0", "\u180e", "\u2028"],
    *["\u3000", "\0", "\x7f", "\xad", "\u200b", "\u200d", "\ufeff", "\ufffd", "\ue000", "\u0378"],
    *["\xe9", "e\u0301", "\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "\u0130", "\u1e9e"],
    *["\u039f\u03a3", "\u01c5", "\ufb01", "\u2460", "\uff21\uff0c", "\u2026", "\xab", "\u0663"],
    *["\u4e2d\u6587", "\U00020000", "\u304b\u3099", "\uff76\uff9e", "\ud55c", "\u1112\u1161\u11ab"],
    *["\u0928\u093f", "\u0e19\u0e33", "\U0001f600", "\U0001f469\u200d\U0001f4bb", "\u2581", "##"],
    *["\U0001f1e9\U0001f1ea", "'s", "'LL", "\u017f", "12345", "aaaa", "abab", "x" * 120, "\xb2"],
    *["<s>", "</s>", "<mask>", "[MASK]", "[UNK]", "<unk>", "<|endoftext|>", "<0x41>", "</w>"],
]
SPLITS = [
    *PATTERNS.values(),
    r" ?[^(\s|[.,!?])]+",
    r"\s+",
    r"\p{L}+|\d",
    r"^a|t$",
    r"[\w-]+",
    r"[^\S\n]",
    r"\h\h",
    r"a*",
    r"(?=e)",
    r"\bt",
]
BEHAVIORS = ["removed", "isolated", "contiguous", "merged_with_previous", "merged_with_next"]


def some_text(rng, most=24):
    return "".join(rng.choices(FRAGMENTS, k=rng.randint(0, most)))


def charsmap(replacements):
    """SentencePiece's table, in which each node of the trie has a block of 256 units to itself."""
    units, blocks, texts = [256 << 10] + [0] * 511, {b"": 256}, b""
    for key, value in replacements.items():
        encoded = key.encode()
        for size in range(1, len(encoded) + 1):
            place = blocks[encoded[: size - 1]] ^ encoded[size - 1]
            if encoded[:size] not in blocks:
                blocks[encoded[:size]] = len(units)
                units[place] = (place ^ len(units)) << 10 | encoded[size - 1]
                units += [0] * 256
        units[place] |= 1 << 8
        units[blocks[encoded]] = 1 << 31 | len(texts)
        texts += value.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


def some_pattern(rng):
    return rng.choice([" ", "e", ".", "ab", *map(Regex, rng.sample(SPLITS, 6))])


def some_normalizer(rng):
    def flag():
        return rng.random() < 0.6

    table = {"\t": " ", "\ufb01": "fi", "e\u0301": "\xe9", "\uff21": "A", "\x7f": "", "b": "bb"}
    return rng.choice(
        [
            normalizers.BertNormalizer(flag(), flag(), rng.choice([None, True, False]), flag()),
            normalizers.Lowercase(),
            *[normalizers.NFC(), normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD()],
            normalizers.Nmt(),
            normalizers.Precompiled(charsmap(table)),
            normalizers.Prepend("\u2581"),
            normalizers.Replace(rng.choice([" ", "e", Regex(r" {2,}"), Regex(r"\s+")]), "\u2581"),
            normalizers.Strip(flag(), flag()),
            normalizers.StripAccents(),
            normalizers.ByteLevel(),
        ]
    )


def some_pre_tokenizer(rng, start_is_clear):
    def flag():
        return rng.random() < 0.5

    scheme = rng.choice(["always", "never", *["first"] * start_is_clear])
    return rng.choice(
        [
            pre_tokenizers.BertPreTokenizer(),
            pre_tokenizers.ByteLevel(add_prefix_space=flag(), use_regex=flag()),
            pre_tokenizers.CharDelimiterSplit("e"),
            pre_tokenizers.Digits(flag()),
            *[pre_tokenizers.Metaspace(prepend_scheme=scheme, split=flag())] * 2,
            pre_tokenizers.Punctuation(rng.choice(BEHAVIORS)),
            *[pre_tokenizers.Split(some_pattern(rng), rng.choice(BEHAVIORS), flag())] * 4,
            pre_tokenizers.Whitespace(),
            pre_tokenizers.WhitespaceSplit(),
        ]
    )


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def some_bpe(rng, words, specials):
    """Merges that the words allow, in no learned order: the package's trainers are not seeded."""
    prefix, suffix = rng.choice([("", ""), ("", ""), ("##", ""), ("", "</w>")])
    tokens, merges = list(specials), []
    for word in words:
        parts = [prefix * bool(index) + letter for index, letter in enumerate(word)]
        parts[-1] += suffix
        tokens += parts
        for _ in range(rng.randrange(len(parts))):
            at = rng.randrange(len(parts) - 1)
            merges.append((parts[at], parts[at + 1]))
            parts[at : at + 2] = [parts[at] + parts[at + 1][len(prefix) :]]
            tokens.append(parts[at])
    names = {"continuing_subword_prefix": prefix, "end_of_word_suffix": suffix}
    flags = {name: rng.random() < 0.5 for name in ("fuse_unk", "byte_fallback", "ignore_merges")}
    unknown = {"unk_token": "<unk>"} if rng.random() < 0.8 else {}
    return models.BPE(numbered(tokens + words), merges, **names, **flags, **unknown)


def some_model(rng, words):
    specials = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(rng.choice([0, 200, 256])))]
    pieces = [letter for word in words for letter in word] + words
    pieces += [word[rng.randrange(len(word)) :][: rng.randint(2, 5)] for word in words * 2]
    kind = rng.choice(["BPE", "BPE", "BPE", "Unigram", "Unigram", "WordPiece", "WordPiece", "Word"])
    if kind == "BPE":
        return some_bpe(rng, words, specials)
    if kind == "Unigram":
        scored = [(token, -rng.randint(4, 40) / 4) for token in numbered(specials + pieces)]
        return models.Unigram(scored, 0, rng.random() < 0.5)
    if kind == "WordPiece":
        vocabulary = numbered(specials + pieces + ["##" + piece for piece in pieces])
        longest = rng.choice([8, 100])
        return models.WordPiece(vocabulary, unk_token="<unk>", max_input_chars_per_word=longest)
    return models.WordLevel(numbered(specials + pieces), "<unk>")


def some_post_processor(rng):
    template = processors.TemplateProcessing(
        "<s> $A:1 <unk>", "$B <s>:1 $A:1", [("<s>", 1), ("<unk>", 0)]
    )
    return rng.choice(
        [
            processors.ByteLevel(),
            processors.BertProcessing(("<unk>", 0), ("<s>", 1)),
            processors.RobertaProcessing(("<unk>", 0), ("<s>", 1)),
            template,
            processors.Sequence([processors.ByteLevel(), template]),
        ]
    )


def some_tokenizer(seed):
    """The text of a tokenizer.json."""
    rng = random.Random(seed)
    normalizer = normalizers.Sequence([some_normalizer(rng) for _ in range(rng.randint(0, 3))])
    # Where the text starts is unclear once a normalizer has dropped or split its first character.
    drops = "Precompiled" in str(normalizer)
    splitter = pre_tokenizers.Sequence(
        [
            some_pre_tokenizer(rng, not drops and not (index and len(normalizer)))
            for index in range(rng.randint(0, 3))
        ]
    )
    texts = (normalizer.normalize_str(some_text(rng, 8)) for _ in range(25))
    words = [word[:12] for text in texts for word, _ in splitter.pre_tokenize_str(text)]
    tokenizer = Tokenizer(some_model(rng, [word for word in words if word]))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = some_post_processor(rng)
    for content in rng.sample(["<s>", "</s>", "<mask>", "[MASK]", "ab", "abab", "THEY", "one"], 4):
        names = "single_word", "lstrip", "rstrip", "normalized"
        tokenizer.add_tokens([AddedToken(content, **{name: rng.random() < 0.4 for name in names})])
    return tokenizer.to_str()


def save_word_pieces(path, **changes):
    """As BERT's, with fewer than 200 tokens. Gives the tokenizer."""
    letters = [chr(code) for code in range(ord("!"), ord("z") + 1) if not chr(code).isupper()]
    endings = ["##" + letter for letter in letters if letter.isalnum()]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *endings, *TEXT.lower().split()]
    tokenizer = Tokenizer(models.WordPiece(numbered(tokens), unk_token="[UNK]"))
    tokenizer.add_special_tokens(tokens[:4])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    path.write_text(json.dumps(json.loads(tokenizer.to_str()) | changes))
    return tokenizer


def some_sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(TEXT.split(), k=rng.randint(1, 9))) for _ in range(count)]
