"""Indexing past 2**31 elements. It needs about 9 GB, so `make soak` runs it and pytest does not."""

import numpy as np

import hatchgrad as jt

SIZE = 2**31 + 1024


def marked(x):
    x[-1], x[2**31] = 7, 5
    return x


if __name__ == "__main__":
    for mode in (lambda f: f, jt.compile):
        x = mode(lambda one: marked(jt.broadcast_to(one, (SIZE,)) + 1))(jt.ones((), "int8"))
        assert x[[0, 2**31, -1]].tolist() == [2, 5, 7] and x[::-1][0].item() == 7
        assert x.reshape(-1, 1024).T[-1, -1].item() == 7 and x.argmax().item() == SIZE - 1
        assert (x * 2 + 1).max().item() == 15 and x.reshape(2, -1).max(1).tolist() == [2, 7]
        assert np.flatnonzero((x > 2).data).tolist() == [2**31, SIZE - 1]
        del x
    print(f"{SIZE} elements index correctly")
