"""The record of a backend that crashes or hangs outside any case, as its process exits.

Only a run in which that happens has it, and has it once, whatever the number of workers. It belongs to no
selection and any shard may have it, so it lies with the controls.
"""

from torchstone.core.results import CONTROLS, Failure, Record
from torchstone.core.vocabulary import Outcome, Symptom

EXIT = f"{CONTROLS}/exit"


def exit_record(failure: Failure) -> Record:
    outcome = Outcome.TIMEOUT if failure.symptom is Symptom.TIMEOUT else Outcome.CRASHED
    message = f"the backend does not let its process exit cleanly: {failure.message}"
    return Record(
        EXIT, CONTROLS, None, None, outcome, None, 0, failures=[Failure("exit", failure.symptom, message)]
    )
