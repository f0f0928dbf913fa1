"""The engine's types, for networks."""

from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.properties.networks.declaration import Declaration

NetworkTrial = Trial[NetworkEnvelope]
NetworkExaminer = Examiner[Declaration, NetworkEnvelope]
