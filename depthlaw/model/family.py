"""A family is one kind of model. It tells the rest of depthlaw everything in which it differs from the others."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from depthlaw.model.network import Network
from depthlaw.settings.recipe import CHANNELS, Recipe
from depthlaw.support.terminal import counted


class Lead(NamedTuple):
    """The least that a final run which fills its budget must have, for its family to beat the next usual one."""

    passes: int = 0
    """A pass is one image that is trained on once."""
    images: int = 0
    grid: int = 0
    channels: int = 0
    """These are the images' own."""


@dataclass(frozen=True)
class Guide:
    """What `find` knows of a family before any run. The defaults suit a model of which it knows nothing."""

    recipe: Mapping[str, Any] = field(
        default_factory=lambda: {"schedule": "linear", "head_lr": "scaled", "warmup": 0.2, "lr": 8e-3}
    )
    """Every run has these settings, unless the user gives others. A `flip` here is first tried against none."""
    rates: tuple[float, ...] = (4e-3, 8e-3, 1.6e-2)
    """Tuning of the learning rate starts from these. With none, the recipe's rate is trusted."""
    depths: Sequence[int] = (1, 2, 3, 5, 8, 12, 20, 32)
    """The search may try these depths, which are in ascending order."""
    first_depths: Sequence[int] = (3, 2, 5, 1, 8)
    """These depths give each grid its first curve. The likeliest to be the best comes first."""
    trusts_first_depth: bool = False
    """Whether noisy short runs have to give clear evidence before the choice leaves the likeliest depth."""
    depth_gain: float = 0
    """In a long run, a unit of log depth wins back this share of the training error that the short runs have."""
    channels: int | None = 16
    """This is the width when there is no budget. With None, the model is as wide as the time allows."""
    macs_for_a_pixel: int | None = None
    """If this is set, the largest grid leaves a model this many MACs for each pixel. Otherwise it is at most 32."""
    wide_shift: float | None = None
    """A final run that is likely to memorise its images gets this shift."""
    narrow_shift: float | None = None
    """A final run that is too short to fit its images gets this shift."""
    search_share: float = 1 / 3
    """On many images, the short runs get this share of the time. It is less if they seldom change the choice."""
    lead: Lead = Lead()  # noqa: RUF009
    for_little_flash: Sequence[Mapping[str, Any]] = ()
    """Each of these settings has fewer parameters for its MACs than the one before, and than the recipe."""
    photo_side: int | None = None
    """Photos are read at this side, in place of the usual one."""


@dataclass(frozen=True)
class Family(ABC):
    """A subclass gives a `name` and a `network`, and overrides whichever of the other facts do not hold for it."""

    model: str
    """This is the value of the `model` setting that chose the family."""
    foreign_settings: Mapping[str, str]
    """This has each setting that only other families have, with the name of the first of them."""

    name: ClassVar[str]
    """This is how `--model` is written for the family."""
    own_settings: ClassVar[tuple[str, ...]] = ()
    """A setting that is listed here is refused for every family that does not list it too."""
    idle_settings: ClassVar[tuple[str, ...]] = ()
    """If the family has hardly any settings, this lists all those that it lacks. They are neither stored nor shown."""
    default_width: ClassVar[Mapping[str, int]] = {"channels": CHANNELS}
    format: ClassVar[int] = 4
    """This is the first result format that can hold a study of the family."""

    new_study_defaults: ClassVar[Mapping[str, Any]] = {}
    """A new study has these settings unless it is told otherwise. Stored studies that lack them keep their own."""
    later_settings: ClassVar[tuple[str, ...]] = ()
    """It lacked these before format 4, so in an earlier experiment on several models they were for the others."""

    is_made_of_units: ClassVar[bool] = False
    """Whether its layers lower to units, so that the fast engines train it with every setting that it has."""
    has_uniform_layers: ClassVar[bool] = False
    """Whether a shallow network takes as long for each MAC as a deep one, so that it can be timed in its place."""
    needs_images_in_memory: ClassVar[bool] = False
    """Whether its kernels need all the images as float32 at once, so that they cannot be scaled a batch at a time."""
    prepares_images: ClassVar[bool] = False
    """Whether the network enlarges and standardises its images itself, and so takes them from 0 to 1."""
    is_measured: ClassVar[bool] = False
    """Whether the network is a PyTorch module whose costs have to be counted by running it, and then stored."""
    is_frozen: ClassVar[bool] = False
    """Whether its weights are downloaded and stay as they are, so that a run only fits a head to their features."""
    needs_code: ClassVar[bool] = False
    """Whether a function of the user's builds the network."""

    @property
    def lacking(self) -> tuple[str, ...]:
        """Lists the settings that the family does not have."""
        return self.idle_settings or tuple(self.foreign_settings)

    @property
    def guide(self) -> Guide:
        return Guide()

    @classmethod
    def has(cls, model: str) -> bool:
        """Says whether a value of the `model` setting names this family."""
        return model == cls.name

    def for_recipe(self, recipe: Recipe) -> "Family":
        """Returns the family that trains a recipe of this model. It is this one unless a setting changes its kind."""
        return self

    @abstractmethod
    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> Network:
        """Returns the network that a recipe trains at a grid and depth, on images with `inputs` channels."""

    def problem_at(self, grid: int) -> str | None:
        """Says why the family cannot train at a grid, and what to do, if it cannot."""
        return None

    def describe(self, depth: int, epochs: int) -> tuple[str, str]:
        """Returns a report's words for a model, and for how it was trained."""
        return self.model, f"trained for {counted(epochs, 'epoch')}"
