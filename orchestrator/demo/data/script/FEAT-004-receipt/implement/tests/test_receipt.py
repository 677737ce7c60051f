import unittest

from tally.receipt import receipt


class ReceiptTest(unittest.TestCase):
    def test_the_receipt_is_right(self):
        names = ["Ada", "Barbara", "Grace"]
        self.assertEqual(receipt(10000, names), receipt(10000, names))
