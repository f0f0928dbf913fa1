"""A fault and a case, each in its family's words."""

from typing import Any

from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.properties.engine.faults import Fault
from backcheck.properties.operations.diagnosis.fault import OperationFault
from backcheck.report import Finding
from backcheck.views.networks import worked as networks
from backcheck.views.networks.message import NetworkMessage
from backcheck.views.operations import worked as operations
from backcheck.views.operations.message import OperationMessage


def finding(fault: Fault) -> Finding:
    return (OperationMessage if isinstance(fault, OperationFault) else NetworkMessage)(
        fault
    ).finding()


def worked(envelope: Any, *beside: Any) -> list[str]:
    if isinstance(envelope, OperationEnvelope):
        return operations.worked(envelope, *beside)
    return networks.worked(envelope, *beside)
