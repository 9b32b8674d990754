"""Work that changes data, with what must hold while it is unfinished, and once it has finished."""

from types import MappingProxyType

from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import maintenance
from tests.faults.kinds import ABSENT, EVERY_KIND, kind_of
from tests.faults.ledger import EVERY_MODE, names, scale

# Each kind once, in the two modes by turns.
MIXED = [EVERY_MODE[2 * number + number % 2] for number in range(len(EVERY_KIND))]


class Operation:
    """The `kept` names are saved first and must stay. `changes` gives other names' versions before and after."""

    kept, changes = names("kept", kinds=MIXED), MappingProxyType({})
    errors = (WorkflowCheckpointException, OSError)  # the command line explains both
    already_done = None
    """How a second run refuses, where the first had in fact finished."""
    on_folders = True
    """If not, the store is a stand-in for a database, which itself has to survive a power cut."""

    def __str__(self):
        return type(self).__name__

    def prepare(self, scene):
        maintenance.init(scene.location, key=scene.key)
        earlier = [(name, before) for name, (before, _) in self.changes.items() if before != ABSENT]
        scene.save([*dict.fromkeys(self.kept, 1).items(), *earlier])

    def run(self, scene):
        """Return the report, if there is one."""
        raise NotImplementedError

    def check_unfinished(self, scene):
        scene.check(self.possible(finished=False))

    def check_finished(self, scene):
        scene.check(self.possible(finished=True))

    def possible(self, *, finished):
        changed = {name: set(versions[finished:]) for name, versions in self.changes.items()}
        return {name: {1} for name in self.kept} | changed


class Save(Operation):
    """One call of a wrapper. The first save of all also makes the key record, the folder and its id file."""

    def __init__(self, mode, doing):
        self._label, self._name, self.errors = f"{doing}-{mode}", f"{mode}-tenant-changed", kind_of(mode).errors
        self.kept = [] if doing == "first" else [f"{mode}-tenant-kept"]
        versions = {"first": (ABSENT, 2), "save": (ABSENT, 2), "overwrite": (1, 2), "delete": (1, ABSENT)}
        self.changes = {self._name: versions[doing]}

    def __str__(self):
        return self._label

    def run(self, scene):
        scene.save([(self._name, self.changes[self._name][1])])


def _calls(mode):
    return ["first", "save", *["overwrite"] * kind_of(mode).overwrites, *["delete"] * kind_of(mode).deletes]


SAVES = [Save(mode, doing) for mode in scale(MIXED, EVERY_MODE) for doing in _calls(mode)]
