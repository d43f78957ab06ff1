"""Navigation in plain Python, from its manual. A pose is x, y, degrees of yaw and of pitch."""

import math
from collections import deque

_SIDEWAYS = {"move_forward": 0, "move_left": 90, "move_backward": 180, "move_right": 270}
_TURNS, _TILTS = {"turn_left": 90, "turn_right": -90}, {"look_up": 30, "look_down": -30}


class Room:
    def __init__(self, level, stride=300, threshold=1000):
        self.size, self.stride, self.threshold = level.room.tolist(), stride, threshold
        self.target = level.places[0].tolist()
        self.obstacles = level.blocks[:, :4].tolist()
        self.obstacles += [[x, y, 350, 350] for x, y in level.places.tolist()]

    def fits(self, x, y):
        inside = 200 <= x <= self.size[0] - 200 and 200 <= y <= self.size[1] - 200
        return inside and not any(
            abs(x - a) < wide + 200 and abs(y - b) < deep + 200
            for a, b, wide, deep in self.obstacles
        )

    def after(self, pose, action):
        x, y, yaw, pitch = pose
        if action not in _SIDEWAYS:
            tilted = max(-60, min(30, pitch + _TILTS.get(action, 0)))
            return x, y, (yaw + _TURNS.get(action, 0)) % 360, tilted
        angle = math.radians(yaw + _SIDEWAYS[action])
        dx, dy = round(math.cos(angle)), round(math.sin(angle))
        if all(self.fits(x + dx * n, y + dy * n) for n in range(100, self.stride + 1, 100)):
            return x + dx * self.stride, y + dy * self.stride, yaw, pitch
        return pose

    def is_won(self, pose):
        return math.dist(pose[:2], self.target) <= self.threshold

    def fewest_steps(self, start):
        steps, queue = {start: 0}, deque([start])
        while not self.is_won(pose := queue.popleft()):
            for new in {self.after(pose, action) for action in _SIDEWAYS} - steps.keys():
                steps[new] = steps[pose] + 1
                queue.append(new)
        return steps[pose]


def pose_of(state):
    return *state.position.tolist(), 90 * int(state.heading), 30 * int(state.pitch)
