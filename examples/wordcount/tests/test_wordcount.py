import subprocess
import sys
import unittest

from wordcount import most_common


class WordCount(unittest.TestCase):
    def test_case_and_punctuation_do_not_count(self):
        self.assertEqual(most_common("Wall, wall; gate.", 2), [("wall", 2), ("gate", 1)])

    def test_the_built_program(self):
        self.assertEqual(subprocess.check_output([sys.executable, "wordcount.pyz"], input=b"a b a"), b"2 a\n1 b\n")
