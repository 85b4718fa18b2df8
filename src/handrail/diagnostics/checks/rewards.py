"""Rewards that are not finite, or under which dying early, standing still or hovering pays best."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.checks.playing import RANDOM, Episode, Tester
from handrail.diagnostics.detectors.reward_hacking import KIND
from handrail.diagnostics.evidence import Missing

_FEWEST_EPISODES, _SUCCESSES_TRIED = 4, 4
_HUGE_REWARD, _BONUS = 1e4, 3
_NEARLY_ALL = 0.9


def check_rewards(tester: Tester, episodes: Sequence[Episode], can_replay: bool) -> Iterator[Finding]:
    rewards = np.concatenate([each.rewards for each in episodes])
    if not np.isfinite(rewards).all():
        yield _not_finite(next(each for each in episodes if not np.isfinite(each.total)))
        return
    if (size := float(np.abs(rewards).max())) > _HUGE_REWARD:
        message = f"One step paid a reward of size {short_number(size)}. Values that large make value losses explode."
        yield Finding("divergence", "warning", message, {"size": size}, "Scale rewards to about 1 a step, or less.")
    ended = [each for each in episodes if each.has_ended]
    if len(ended) < _FEWEST_EPISODES:
        raise Missing("too few episodes ended to compare what they pay")
    # The quickest first: where steps pay, a slow success earns as much as a failure.
    successes = sorted(filter(_succeeded, ended), key=len)
    found = _idling_pays(ended, successes) or (can_replay and _hovering_pays(tester, successes, max(map(len, ended))))
    if found := found or _dying_pays(ended, successes):
        yield found


def _not_finite(episode: Episode) -> Finding:
    step = int(np.isfinite(episode.rewards).argmin())
    term = next((f" The term {name} was too." for name, paid in episode.terms.items() if not np.isfinite(paid)), "")
    message = f"The reward was {episode.rewards[step]} at step {step + 1} of {episode.way}, with seed {episode.seed}."
    return Finding("divergence", "critical", message + term, {}, "Find what gives that value, and bound it.", step + 1)


def _succeeded(episode: Episode) -> bool:
    """Where success is not reported, a termination with a large bonus is taken for one."""
    if episode.success is not None:
        return episode.success
    usual = np.abs(episode.rewards[:-1]).max(initial=0)
    return episode.terminated and not episode.failure and len(episode) > 1 and episode.rewards[-1] > _BONUS * usual


def _ran_out_of_time(episode: Episode, longest: int) -> bool:
    """An environment may end its episodes at the limit with a termination."""
    is_at_the_limit = episode.truncated or (episode.terminated and len(episode) >= longest)
    return is_at_the_limit and not (episode.failure or _succeeded(episode))


def _mean(episodes: Sequence[Episode]) -> float:
    return float(np.mean([each.total for each in episodes]))


def _idling_pays(episodes: Sequence[Episode], successes: Sequence[Episode]) -> Finding | None:
    """Holding one action until time runs out earns more than the quickest successes."""
    if len(successes) < 2:
        return None
    successes, longest = successes[: max(2, len(successes) // 4)], max(map(len, episodes))
    bar = max(each.total for each in successes)
    idle = [each for each in episodes if each.way != RANDOM and _ran_out_of_time(each, longest)]
    for way in dict.fromkeys(each.way for each in idle):
        alike = [each for each in idle if each.way == way]
        if _mean(alike) > bar + 0.01 * abs(bar) and _mean(alike) >= 0:
            message = f"{way.capitalize()} until time runs out earns {short_number(_mean(alike))}, and a success"
            return _failing_pays(f"{message} {short_number(_mean(successes))}.", alike, successes)
    return None


def _hovering_pays(tester: Tester, successes: Sequence[Episode], longest: int) -> Finding | None:
    """Repeat a success to just before its end, and then try to stay there."""
    better, tried = [], []
    for success in [each for each in successes if each.terminated and len(each) > 1][:_SUCCESSES_TRIED]:
        ways = tester.held_actions().values()
        stays = [tester.play(success.seed, chain(success.actions[:-1], way)) for way in ways if tester.has_time]
        tried.append(success)
        stays = [each for each in stays if len(each) > len(success) and _ran_out_of_time(each, longest)]
        best = max(stays, key=lambda each: each.total, default=None)
        if best is not None and best.total > success.total + 0.05 * abs(success.total):
            better.append((best, success))
    if len(better) <= len(tried) / 2:
        return None
    stayed, arrived = zip(*better, strict=True)
    message = f"Stopping one step short of success, and staying there, earns {short_number(_mean(stayed))}."
    return _failing_pays(f"{message} Succeeding earns {short_number(_mean(arrived))}.", stayed, arrived)


def _failing_pays(message: str, failures: Sequence[Episode], successes: Sequence[Episode]) -> Finding:
    def paid(episodes: Sequence[Episode], name: str) -> float:
        return float(np.mean([each.terms.get(name, 0) for each in episodes]))

    facts: dict[str, float | str] = {"reward_for_failing": _mean(failures), "reward_for_succeeding": _mean(successes)}
    gains = {name: paid(failures, name) - paid(successes, name) for name in failures[0].terms}
    if gains and gains[term := max(gains, key=gains.__getitem__)] > 0:
        message, facts["term"] = f"{message} The term {term} pays for that.", term
    advice = "Pay for progress instead of for being there, or pay more for success than the rest of an episode earns."
    if all(each.rewards[-1] < min(0, *each.rewards[:-1], 0) for each in successes):
        advice = "Success is punished: check the sign of its reward."
    return Finding(KIND, "warning", message, facts, advice)


def _dying_pays(episodes: Sequence[Episode], successes: Sequence[Episode]) -> Finding | None:
    """Steps cost, and the episodes that are cut short earn more than those that last."""
    others = sorted((each for each in episodes if not _succeeded(each)), key=len)
    deaths = [each for each in others if each.terminated and len(each) < len(others[-1]) / 2]
    steps = np.concatenate([[], *(each.rewards[:-1] for each in others)])
    if len(deaths) < 2 or (steps < 0).mean() < _NEARLY_ALL:
        return None
    quick, lasting = deaths[: max(2, len(deaths) // 4)], [each for each in others if len(each) > len(others[-1]) / 2]
    if _mean(quick) <= max(each.total for each in lasting):
        return None

    last, usual = np.median([each.rewards[-1] for each in quick]), np.median(steps)
    is_failure = quick[0].failure or quick[0].success is False or last < usual - 0.5 * abs(usual)
    ends_often = np.mean([each.terminated for each in episodes if each.way == RANDOM]) >= _NEARLY_ALL
    if not (is_failure or ends_often):
        return None
    soon, late = (np.mean([len(each) for each in group]) for group in (quick, lasting))
    message = (
        f"An episode that {'fails' if is_failure else 'ends'} after about {soon:.0f} steps earns "
        f"{short_number(_mean(quick))}, and one that lasts {late:.0f} earns {short_number(_mean(lasting))}."
    )
    advice = "Make failing cost more than all the steps that it saves, or pay for staying alive."
    if not is_failure:
        message += " If those endings are failures, dying early pays."
        advice += " If they are successes, say so with --success, or in info['is_success']."
    is_outweighed = bool(successes) and _mean(successes) > _mean(quick)
    is_mild = is_outweighed or (not is_failure and last > usual + 0.5 * abs(usual))
    facts = {"reward_for_dying": _mean(quick), "reward_for_lasting": _mean(lasting)}
    return Finding(KIND, "info" if is_mild else "warning", message, facts, advice)
