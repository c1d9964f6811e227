"""Measuring a model's range of cosines, so that one set of thresholds serves every model.

Unrelated texts have a cosine near 0 in the default model, and near 0.7 in E5. So each model embeds the same few
questions and answers, and its cosines are mapped onto those that the default model gives them.
"""

from collections.abc import Callable

import numpy as np

from toolscore.common.errors import Failure
from toolscore.common.ranking.arrays import Floats
from toolscore.common.ranking.similarity import SimilarityScale

_ANSWERS = {
    "when does the bakery open": "Fresh bread is sold from six in the morning.",
    "how do I reset the router": "Hold the button on the back of the modem for ten seconds.",
    "who wrote the opera": "The music was composed by Verdi in 1853.",
    "what do pandas eat": "Their diet is almost entirely bamboo.",
    "price of a train ticket": "A return rail fare costs 48 euros.",
    "why did the build fail": "The compiler ran out of memory while linking.",
    "treatment for a sprained ankle": "Rest the foot, and put ice on the swelling.",
    "how tall is the mountain": "The summit is 4,810 metres above sea level.",
    "who won the match": "The home team scored twice and took the cup.",
    "notice period for the flat": "The tenant may end the lease with three months' warning.",
    "will it rain tomorrow": "The forecast is for showers and a cold wind.",
    "when should I plant tulips": "Put the bulbs in the ground in autumn.",
    "which planet is the largest": "Jupiter has more than twice the mass of all the others together.",
    "how long to boil an egg": "Seven minutes gives a soft yolk.",
    "interest on my savings": "The account pays 3% a year.",
    "where did she study": "Her degree is from the University of Leeds.",
}
SAMPLE_QUERIES = tuple(_ANSWERS)
_DEFAULT_LANDMARKS = (0.027, 0.158, 0.47)  # what `_landmarks` gives for the default model


def calibrate(embed_question: Callable[[str], Floats], embed_answer: Callable[[str], Floats]) -> SimilarityScale:
    unrelated, by_chance, related = _landmarks(embed_question, embed_answer)
    if not unrelated < by_chance < related:
        raise Failure("it does not tell related texts from unrelated ones, so it is not a sentence embedding model")
    return SimilarityScale((-1, unrelated, by_chance, related, 1), (-1, *_DEFAULT_LANDMARKS, 1))


def _landmarks(
    embed_question: Callable[[str], Floats], embed_answer: Callable[[str], Floats]
) -> tuple[float, float, float]:
    """The cosines of a typical unrelated pair, of one that is close by chance, and of a typical question and answer."""
    questions = np.array([embed_question(each) for each in _ANSWERS])
    answers = np.array([embed_answer(each) for each in _ANSWERS.values()])
    cosines: Floats = questions @ answers.T
    unrelated = cosines[~np.eye(len(cosines), dtype=np.bool_)]
    return float(unrelated.mean()), float(unrelated.mean() + 2 * unrelated.std()), float(cosines.diagonal().mean())
