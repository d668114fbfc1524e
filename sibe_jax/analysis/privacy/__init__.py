"""Hides what could lead to a person, in text that others will see."""

import re

from sibe_jax.analysis.privacy.addresses import EMAIL, HANDLE, LINK, mask_addresses
from sibe_jax.analysis.privacy.numbers import ACCOUNT, PHONE, mask_accounts, mask_numbers
from sibe_jax.analysis.privacy.slurs import veil_slurs
from sibe_jax.corpus import cleaning

# Stands for a sender's name: see `mentions`.
NAME = "[name]"
MASKS = (EMAIL, LINK, HANDLE, PHONE, ACCOUNT, NAME)

_CHAT_ID = re.compile(r"(?:^|(?<=\())-?\d{4,}+(?<=(\d{3}))(?=\)?$)")


def mask(cleaned: str) -> str:
    """A cleaned text with one of `MASKS` for each contact detail and account. In doubt, it hides."""
    return mask_numbers(mask_accounts(mask_addresses(cleaned)))


def for_readers(cleaned: str, show_slurs: bool = False) -> str:
    """A cleaned text as people may be shown it: masked, and with its slurs veiled."""
    return mask(cleaned) if show_slurs else veil_slurs(mask(cleaned))


def mask_chat(name: str, show_slurs: bool = False) -> str:
    """A chat that goes by its id keeps the last digits, which tell it apart but are no phone number."""
    return mask_name(_CHAT_ID.sub(r"id *\1", name), show_slurs)


def mask_name(name: str, show_slurs: bool = False) -> str:
    """A chat's or an archetype's name, which unlike a message has not been cleaned."""
    shown = for_readers(cleaning.clean(name), show_slurs)
    return shown.replace("\ufffe", "").replace("\uffff", "")  # SVG can't hold these two.
