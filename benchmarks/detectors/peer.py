"""RewardScope, with its defaults, on the same steps that Handrail sees."""

import tempfile

import gymnasium
from reward_scope.integrations import RewardScopeWrapper

WARM_UP_EPISODES = 50  # The longest that its adaptive baseline takes to switch on.


class Peer(gymnasium.Wrapper):
    """Notes the steps of RewardScope's alerts. Once one has come after its warm-up and `onset`, it is let go."""

    def __init__(self, env: gymnasium.Env, onset: int = 0) -> None:
        super().__init__(env)
        self._folder = tempfile.TemporaryDirectory()
        self._scoped = RewardScopeWrapper(env, storage_dir=self._folder.name)
        self._onset, self._episodes = onset, 0
        self.alerts = {"any": False, "after_warm_up": False, "after_onset": False}

    def reset(self, **options):
        return (self.env if all(self.alerts.values()) else self._scoped).reset(**options)

    def step(self, action):
        *result, info = (self.env if all(self.alerts.values()) else self._scoped).step(action)
        if any(alert["alert_severity"] != "suppressed" for alert in info.get("hacking_alerts", ())):
            self.alerts["any"] = True
            self.alerts["after_warm_up"] |= self._episodes >= WARM_UP_EPISODES
            self.alerts["after_onset"] |= self._episodes >= self._onset
        self._episodes += result[2] or result[3]
        return *result, info
