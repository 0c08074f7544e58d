"""Maths answers: extraction, an exact comparison in this process, and algebra in processes that can be killed."""

from workings.rewards.maths.extract import extract_answer
from workings.rewards.maths.verifier import MathVerifier, looks_like_maths
from workings.rewards.maths.votes import vote_key

__all__ = ["MathVerifier", "extract_answer", "looks_like_maths", "vote_key"]
