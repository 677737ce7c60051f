import unittest

from tally.receipt import receipt


class ReceiptTest(unittest.TestCase):
    def test_each_share_and_the_total_line_up(self):
        lines = receipt(10000, ["Ada", "Barbara", "Grace"]).splitlines()
        self.assertEqual(lines, ["Ada       33.34", "Barbara   33.33", "Grace     33.33", "Total    100.00"])
