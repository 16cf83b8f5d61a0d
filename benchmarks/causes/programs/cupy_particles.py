"""A few thousand particles, moved by many small operations. The fix is a CUDA graph."""

import cupy as cp

stream = cp.cuda.Stream()
position, speed, force = (cp.random.rand(4096, dtype=cp.float32) for _ in range(3))


def move():
    cp.sin(position, out=force)  # planted: launch
    cp.multiply(force, 0.01, out=force)  # planted: launch
    cp.subtract(speed, force, out=speed)  # planted: launch
    cp.multiply(speed, 0.999, out=speed)  # planted: launch
    cp.clip(speed, -1, 1, out=speed)  # planted: launch
    cp.add(position, speed, out=position)  # planted: launch
    cp.remainder(position, 6.28, out=position)  # planted: launch


def captured():
    move()
    stream.begin_capture()
    move()
    return stream.end_capture().launch


def loop(steps, fixed):
    with stream:
        step = captured() if fixed else move
        for _ in steps():
            step()
        stream.synchronize()


STEPS = 20_000
