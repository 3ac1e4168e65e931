import numpy as np

from abreast import keys


def test_numbers_are_the_published_splitmix64_sequence():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert keys.numbers(1234567, np.arange(3)).tolist() == expected


def test_keys_differ_by_purpose_and_fit_a_signed_integer():
    derived = {keys.derive(s, p, n) for s in range(20) for p in ("a", "b") for n in range(20)}
    assert len(derived) == 800
    assert all(0 <= key < 2**63 for key in derived)
