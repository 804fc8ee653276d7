"""The parts that an algorithm's settings choose for the loop."""

from collections.abc import Sequence

from turnlab.algorithms.a2c import A2C, WGE
from turnlab.algorithms.by_turn import TurnAlgorithm
from turnlab.policies.helpers import Helper
from turnlab.policies.networks.policy import NetworkPolicy
from turnlab.team import Team
from turnlab.training.actor_critic import A2CUpdater, GuidedUpdater
from turnlab.training.config import RunConfig
from turnlab.training.curriculum import Curriculum
from turnlab.training.phases import PhaseUpdater
from turnlab.training.tasks import ShuffledTasks
from turnlab.training.updates import Updater
from turnlab.types import Chat, Learner, Task


def parts_of(
    policy: Learner,
    config: RunConfig,
    tasks: Sequence[Task],
    seed: int,
    writer: Helper | None,
    team: Team,
    chats: Sequence[Chat] = (),
) -> tuple[ShuffledTasks, Updater]:
    if isinstance(config.algo, A2C):
        assert isinstance(policy, NetworkPolicy)
        kind = GuidedUpdater if isinstance(config.algo, WGE) else A2CUpdater
        return ShuffledTasks(tasks, seed), kind(policy, config, chats)
    if not isinstance(config.algo, TurnAlgorithm):
        return ShuffledTasks(tasks, seed), Updater(policy, config, team)
    updater = PhaseUpdater(policy, config, team)
    if not config.algo.curriculum:
        return ShuffledTasks(tasks, seed), updater
    return Curriculum(tasks, seed, config, policy, updater.first_values, writer, team), updater
