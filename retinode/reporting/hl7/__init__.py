"""A Report as an HL7 v2.5.1 ORU^R01 message, and what a receiver answers to one."""

from retinode.reporting.hl7.acknowledgement import Acknowledgement, read_acknowledgement
from retinode.reporting.hl7.oru import Message, result_message, retraction_message

__all__ = ["Acknowledgement", "Message", "read_acknowledgement", "result_message", "retraction_message"]
