"""A fault as a finding of the report, in its family's words."""

from backcheck.properties.engine.faults import Fault
from backcheck.report import Finding
from backcheck.views.networks.message import NetworkMessage


def finding(fault: Fault) -> Finding:
    return NetworkMessage(fault).finding()
