"""A controller for Pendulum-v1, and that environment in NumPy."""

import numpy as np

WORST_RETURN, STEPS = -400, 200


def swing_up(seen):
    """Pump energy until the pendulum is near the top, and then balance it."""
    cos, sin, speed = seen.T
    lacking = 15 * (1 - cos) - speed**2 / 2
    return np.where(cos > 0.85, -10 * sin - 2 * speed, 0.5 * lacking * speed).clip(-2, 2)[..., None]


def pendulum_returns(starts):
    """Gymnasium's Pendulum-v1 for many starts at once. The benchmark checks that it gives the same returns."""
    (angle, speed), returns, live = starts.T, np.zeros(len(starts)), np.arange(len(starts))
    for _ in range(STEPS):
        torque = swing_up(np.column_stack([np.cos(angle), np.sin(angle), speed]))[:, 0]
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        returns[live] -= cost
        speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
        angle, speed, live = (angle + 0.05 * speed)[cost > 1e-5], speed[cost > 1e-5], live[cost > 1e-5]
        if not len(live):  # Each has come to rest at the top.
            break
    return returns
