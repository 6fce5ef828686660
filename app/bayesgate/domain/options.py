"""Training options, which together with the samples determine a version."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Algorithm = Literal[
    "auto",
    "multinomial",
    "bernoulli",
    "complement",
    "set_of_words",
    "gaussian",
    "categorical",
    "mixed",
]
StarterName = Literal[
    "toxicity", "spam", "insult", "profanity", "identity_attack", "threat", "severe_toxicity"
]
PERSPECTIVE_MODEL = "perspective"  # The multi-label model for attributes without their own model.


class AlgorithmSpec(NamedTuple):
    """The properties of an algorithm, so that other modules never branch on its name."""

    term_mode: Literal["every", "distinct", "rich"] | None  # None if it does not accept posts.
    numeric_mode: Literal["counts", "presence", "bits", "normal", "bins", "best"]
    supports_categories: bool = False
    is_refined: bool = False  # Adds reweighting, calibration and starters to textbook Naive Bayes.
    has_priors: bool = True


_ALGORITHM_SPECS: dict[Algorithm, AlgorithmSpec] = {
    "auto": AlgorithmSpec("rich", "best", supports_categories=True, is_refined=True),
    "multinomial": AlgorithmSpec("every", "counts"),
    "bernoulli": AlgorithmSpec("distinct", "bits"),
    "complement": AlgorithmSpec("every", "counts", has_priors=False),
    "set_of_words": AlgorithmSpec("distinct", "presence"),
    "gaussian": AlgorithmSpec(None, "normal"),
    "categorical": AlgorithmSpec(None, "bins", supports_categories=True),
    "mixed": AlgorithmSpec("every", "normal", supports_categories=True),
}


class _BaseOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Evaluation(_BaseOptions):
    """The cross-validation method: k folds, or repeated random splits.

    If neither is set, the number of folds is chosen from the samples.
    """

    folds: int | None = Field(None, ge=2, le=100)
    repeats: int | None = Field(None, ge=1, le=100)
    test_fraction: float | None = Field(None, gt=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _validate_single_method(self) -> Self:
        if self.folds and (self.repeats or self.test_fraction):
            raise ValueError("set either folds, or repeats and test_fraction, but not both")
        return self


class TrainOptions(_BaseOptions):
    """The algorithm, hyperparameters and evaluation method of a training job."""

    algorithm: Algorithm = "auto"
    alpha: float | None = Field(
        None, ge=0, le=1e6, description="Additive smoothing; 1 for the classic algorithms."
    )
    priors: (
        Literal["observed", "uniform", "tuned"] | dict[str, Annotated[float, Field(gt=0, le=1)]]
    ) = "observed"
    evaluation: Evaluation = Evaluation()
    count_repeats: bool = Field(
        False, description="For set_of_words: count repeated words (bag of words)."
    )
    neutral_terms: list[Annotated[str, Field(max_length=200)]] = Field(
        default_factory=list, max_length=10_000, description="Terms excluded from scoring."
    )
    identity_terms: Literal["capped", "counted"] = Field(
        "capped", description="`counted` treats the names of identity groups as ordinary terms."
    )
    absent_features: Literal["auto", "zero", "missing"] = Field(
        "auto", description="The meaning of an absent or null feature; `auto` infers it."
    )
    starters: Literal["auto"] | Annotated[list[StarterName], Field(max_length=20)] = Field(
        "auto", description="`auto` selects the starters that improve held-out predictions."
    )

    @property
    def algorithm_spec(self) -> AlgorithmSpec:
        """The properties of the selected algorithm. `count_repeats` implies multinomial."""
        return _ALGORITHM_SPECS["multinomial" if self.count_repeats else self.algorithm]
