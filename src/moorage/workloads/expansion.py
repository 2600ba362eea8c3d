"""What autoscalers and other controllers do to workloads, before the workloads' own controllers make pods."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from moorage.api.autoscalers import AUTOSCALERS
from moorage.api.compute_domains import ComputeDomain
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.workloads.autoscaling import scaled_by
from moorage.workloads.changes import is_as_stored
from moorage.workloads.device_claims import channel_template
from moorage.workloads.errors import FieldError, Unplannable
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kind_of, kinds_in
from moorage.workloads.kinds.contract import Podless
from moorage.workloads.queued import Submissions, in_order_of_admission, let_run

Origin = Callable[[Object], str]
Controller = Callable[[Object, Inventory], Iterable[Object]]


class Expansion:
    """An edited workload keeps its place among the objects, and a new one follows its maker."""

    def __init__(self, objects: Sequence[Object], inventory: Inventory, origin: Origin) -> None:
        self.objects, self.inventory, self._origin = objects, inventory, origin
        self.unplanned: list[tuple[Object, str]] = []
        """Each with the reason. They are no longer among the objects."""
        self.makers: dict[tuple[type[Object], str], Object] = {}
        self.submitted: list[Object] = []
        """What waits for a queue, as it was given. Among the objects it is no longer suspended or gated."""

    def run_all(self) -> None:
        """Counts come first, since a controller may read them."""
        self.run((each, scaled_by) for kind in AUTOSCALERS for each in self.inventory.given(kind))
        self.run((each, channel_template) for each in self.inventory.given(ComputeDomain))
        self._submit(Submissions(self.inventory).waiting())
        expanding = (kind for kind in kinds_in(self.inventory) if kind.expands)
        self.run((each, kind.expand) for kind in expanding for each in self.inventory.given(kind.model))
        started = (key for key, maker in self.makers.items() if isinstance(kind_of(maker), Podless))
        runs = filter(None, (self.inventory.find(model, *key.split("/", 1)) for model, key in started))
        self._submit(filter(Submissions(self.inventory).waits, runs))
        self.objects = in_order_of_admission(self.objects, self.inventory)

    def _submit(self, waiting: Iterable[Object]) -> None:
        self.submitted += (waiting := list(waiting))
        self.run((each, let_run) for each in waiting)

    def origin(self, obj: Object) -> str:
        maker = self.makers.get((type(obj), obj.key))
        return f"{self._origin(maker)}: its {obj.kind}" if maker else self._origin(obj)

    def run(self, actors: Iterable[tuple[Object, Controller]]) -> None:
        """Raises InputError."""
        edited: dict[int, Object | None] = {}
        made: dict[int, list[Object]] = defaultdict(list)
        for actor, controller in actors:
            if actor.metadata.deletion_timestamp or actor.unreadable:
                continue
            try:
                for each in controller(actor, self.inventory):
                    if earlier := self.inventory.find(type(each), each.metadata.namespace, each.metadata.name):
                        edited[id(earlier)] = each
                    else:
                        made[id(actor)].append(each)
                        self.makers[type(each), each.key] = actor
            except (FieldError, Unplannable) as error:
                if isinstance(error, FieldError) and not is_as_stored(actor, self.inventory.history):
                    raise InputError(f"{self._origin(actor)}: {error}") from None
                self.unplanned.append((actor, str(error)))
                edited[id(actor)] = None
        if edited or made:
            now = (each for obj in self.objects for each in (edited.get(id(obj), obj), *made.get(id(obj), ())))
            self.objects = [each for each in now if each is not None]
            self.inventory = self.inventory.over(self.objects)
