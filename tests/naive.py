"""Slow, plain versions of what the product does quickly."""

from collections import Counter
from itertools import pairwise

from bpe_spark.text.pattern import compile_pattern
from bpe_spark.tokenizer.byte_level import ALPHABET, name_of


def split(pattern, text):
    """Each match is a word, and so is each run between matches."""
    cuts = {0, len(text)}
    for match in compile_pattern(pattern).finditer(text):
        cuts.update(match.span())
    return [text[start:end] for start, end in pairwise(sorted(cuts))]


def merged(word, pair, token):
    result = []
    for symbol in word:
        if result and (result[-1], symbol) == pair:
            result[-1] = token
        else:
            result.append(symbol)
    return tuple(result)


def apply(word, pairs, first):
    for token, pair in enumerate(pairs, first):
        word = merged(word, tuple(pair), token)
    return tuple(word)


def bpe(words, spellings, wanted, min_frequency=1, max_length=None, taken=()):
    """Textbook BPE on a dict of id tuples. Appends each new token to `spellings`."""
    pairs = []
    while len(pairs) < wanted:
        counts = Counter()
        for word, count in words.items():
            for pair in pairwise(word):
                counts[pair] += count
        allowed = [
            (-count, pair)
            for pair, count in counts.items()
            for spelling in [spellings[pair[0]] + spellings[pair[1]]]
            if count >= min_frequency
            and len(spelling) <= (max_length or len(spelling))
            and spelling not in taken
        ]
        if not allowed:
            break
        pairs.append(min(allowed)[1])
        words = {merged(word, pairs[-1], len(spellings)): count for word, count in words.items()}
        spellings.append(spellings[pairs[-1][0]] + spellings[pairs[-1][1]])
    return pairs


def byte_bpe(documents, stages, **limits):
    """The merges, by name, of stages of (pattern, vocabulary size) that each count afresh."""
    spellings, pairs = [bytes([byte]) for byte in ALPHABET], []
    for pattern, size in stages:
        counts = Counter(word for text in documents for word in split(pattern, text))
        words = {
            apply([ALPHABET.index(byte) for byte in word.encode()], pairs, 256): count
            for word, count in counts.items()
        }
        pairs += bpe(words, spellings, size - len(spellings), **{"min_frequency": 2} | limits)
    return [(name_of(spellings[left]), name_of(spellings[right])) for left, right in pairs]


def as_counter(pieces):
    """Sum some `Words` by tuple of symbols."""
    counts = Counter()
    for words in pieces:
        for (start, end), count in zip(pairwise(words.offsets), words.counts, strict=True):
            counts[tuple(words.symbols[start:end].tolist())] += int(count)
    return counts


def parity_bpe(languages, spellings, wanted, parallel=None, ratios=None, plain=0, **limits):
    """Parity-aware BPE on a dict of id tuples for each language, by the window variant."""

    def tokens(words):
        return sum(len(word) * count for word, count in words.items())

    def best(words):
        return bpe(words, list(spellings), 1, **limits)

    def cost(at):
        return tokens(parallel[at]) if parallel else tokens(languages[at]) / first[at] * ratios[at]

    def all_merged(tables, pair):
        token = len(spellings)
        return [{merged(w, pair, token): count for w, count in words.items()} for words in tables]

    first, pairs, turns = list(map(tokens, languages)), [], []
    while len(pairs) < wanted:
        if len(pairs) < plain:
            found = best(sum(map(Counter, languages), Counter()))
        else:
            recent = Counter(turns[-100:])
            order = sorted(
                range(len(languages)), key=lambda at: (recent[at] * len(first) > 200, -cost(at))
            )
            at, found = next(((at, got) for at in order if (got := best(languages[at]))), (0, []))
            turns.append(at)
        if not found:
            break
        pairs += found
        languages, parallel = all_merged(languages, *found), all_merged(parallel or [], *found)
        spellings.append(spellings[found[0][0]] + spellings[found[0][1]])
    return pairs


def byte_words(documents, pattern):
    counts = Counter(word for text in documents for word in split(pattern, text))
    return {tuple(map(ALPHABET.index, word.encode())): count for word, count in counts.items()}
