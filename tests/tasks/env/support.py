"""A small environment that notes what is done to it."""

from tests.support import small_config

MOVES = ["go left", "go right", "go right twice", "wait"]


class Corridor:
    """Pays each step to the right, and ends three places on."""

    made = None

    def __init__(self):
        self.steps, self.closed = [], False
        if self.made is not None:
            self.made.append(self)

    def reset(self, seed):
        self.seed, self.place = seed, 0
        return f"Hall {seed % 7}.", {"admissible_actions": MOVES}

    def step(self, action):
        self.steps.append(action)
        moved = {"go right": 1, "go right twice": 2}.get(action, 0)
        self.place += moved
        info = {"admissible_actions": MOVES, "won": self.place > 2, "useful": moved > 0}
        return self.describe(), moved / 2, self.place > 2, False, info

    def describe(self):
        return f"At {self.place}."

    def expert_action(self):
        return "go right"

    def close(self):
        self.closed = True


class Made(list):
    room = 10**6

    def append(self, env):
        if len(self) >= self.room:
            raise OSError("no more room")
        super().append(env)


class Typed(Corridor):
    def reset(self, seed):
        text, info = super().reset(seed)
        self.place = 2 * (seed % 2)
        return text, info | {"task_type": ("far", "near")[seed % 2]}


def env_config(checkpoint, **changes):
    options = {
        "make": Corridor,
        "max_turns": 4,
        "max_action_tokens": 16,
        "eval_seeds": 8,
    }
    options |= {"observation_tokens": 16, "admissible": True, "facts": ["useful"]}
    run = {"task": "env", "task_options": options, "model": {"pretrained": checkpoint}}
    run |= {"method": "grpo", "warm_start": {"steps": 0}, "batch_size": 2}
    return small_config(**run | changes)
