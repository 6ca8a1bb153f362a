"""Counts words."""

import re
from collections import Counter


def most_common(text, count):
    return Counter(re.findall(r"\w+", text.lower())).most_common(count)
