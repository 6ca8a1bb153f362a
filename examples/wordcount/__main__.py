import sys

from wordcount import most_common

for word, times in most_common(sys.stdin.read(), 3):
    print(times, word)
