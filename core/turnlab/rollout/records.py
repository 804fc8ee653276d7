"""The former home of these names, until their importers follow them."""

from turnlab.rollout.episodes import record as record
from turnlab.rollout.evaluation import limit_cut_off as limit_cut_off
from turnlab.rollout.evaluation import require_few_faults as require_few_faults
from turnlab.rollout.evaluation import success_rate as success_rate
