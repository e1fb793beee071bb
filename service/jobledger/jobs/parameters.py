"""Builds the schema of a job's parameters, validates them and finds their secrets."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Raw
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from jobledger.jobs import decimals, secret_values, signatures
from jobledger.jobs.isolation import with_job_variables
from jobledger.jobs.validation import field_errors, sentence
from jobledger.model import limits
from jobledger.model.errors import FieldError, Invalid, TooLarge
from jobledger.model.text import EMPTY_OBJECT, NULL, exact_json, lenient_json, storable


class Params(NamedTuple):
    """Valid parameters as they were sent, and as readers may see them if they hold a secret."""

    exact: Raw
    masked: Raw

    @property
    def shown(self) -> Raw:
        return self.exact if self.masked == NULL else self.masked


class _Schema(secret_values.SchemaWithSecrets, decimals.SchemaWithDecimals):
    """Generates a JSON Schema that marks secrets and decimals."""


class Parameters:
    """Validates one job's parameters, and turns them into the arguments of its function."""

    def __init__(
        self, job: str, fields: Mapping[str, tuple[Any, Any]], *, takes_others: bool = False
    ) -> None:
        """`fields` gives each name its type and default (`...` if it has none)."""
        self._job = job
        self.names = tuple(fields)
        # Under aliases, so that a parameter may be called `json`, `schema` or `_x`.
        aliased: dict[str, Any] = {
            f"field {n}": (Annotated[kind, Field(alias=name)], default)
            for n, (name, (kind, default)) in enumerate(fields.items())
        }
        config = ConfigDict(extra="allow" if takes_others else "forbid")
        self._model: type[BaseModel] = create_model(job, __config__=config, **aliased)
        self._takes_nothing = not fields
        self.schema = self._model.model_json_schema(schema_generator=_Schema)
        self._takes_decimals = f'"format": "{decimals.FORMAT}"' in json.dumps(self.schema)
        self.declares_secrets = secret_values.describes_secret(self.schema, self.schema)
        if self.declares_secrets:
            secret_values.drop_secret_defaults(self.schema, self.schema)
        self.may_hold_secrets = self.declares_secrets or secret_values.can_yield_secrets(
            self._model.__pydantic_core_schema__
        )

    def check(self, params: Mapping[str, Any]) -> Params:
        if self._takes_decimals:
            params = decimals.as_text(params, self.schema)
        try:
            exact = exact_json(params)
        except (ValueError, TypeError):
            raise self._invalid([next(_not_json(params))]) from None
        if len(exact) > limits.PARAMS_BYTES:
            raise TooLarge(
                "params_too_large",
                f"the parameters take {len(exact)} bytes, and the limit is {limits.PARAMS_BYTES}",
            )
        model = self._validate(exact)
        secrets = secret_values.secrets_in(model) if self.may_hold_secrets else []
        if not secrets and not self.declares_secrets:
            return Params(exact, NULL)
        # Validated anew, since the search has used up any iterator among the values.
        model = self._validate(exact)
        dumped = model.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        masked = secret_values.without_secrets(dumped, set(secrets))
        return Params(exact, lenient_json(masked, limits.PARAMS_BYTES))

    def arguments(self, params: Raw) -> dict[str, Any]:
        if self._takes_nothing and params == EMPTY_OBJECT:
            return {}
        model = self._validate(params)
        named = dict(zip(self.names, model.__dict__.values(), strict=True))
        return named | (model.model_extra or {})

    def secrets(self, params: Raw) -> list[str]:
        return secret_values.secrets_in(self.arguments(params)) if self.may_hold_secrets else []

    def _validate(self, params: Raw) -> BaseModel:
        try:
            return with_job_variables(self._model.model_validate_json, bytes(params))
        except ValidationError as error:
            raise self._invalid(field_errors(error.errors(), self.names)) from None
        except Exception as error:
            # A validator of the job's own that raises anything but ValueError.
            cause = FieldError("params", f"a validator raised {type(error).__name__}")
            raise self._invalid([cause]) from None

    def _invalid(self, fields: list[FieldError]) -> Invalid:
        detail = f'bad parameters for job "{self._job}": {sentence(fields)}'
        return Invalid("invalid_params", detail, fields=fields)


def of_function(job: str, function: Callable[..., Any]) -> tuple[Parameters, str | None]:
    """The function's parameters, and the name under which it takes the context."""
    fields: dict[str, tuple[Any, Any]] = {}
    context, takes_others = None, False
    for given in signatures.parameters_of(function):
        name, untyped = given.name, given.annotation is given.empty
        if given.kind is given.VAR_KEYWORD:
            takes_others = True
        elif given.kind in (given.VAR_POSITIONAL, given.POSITIONAL_ONLY):
            raise ValueError(f'parameter "{name}" cannot be passed by name')
        elif signatures.is_context(given):
            context = name
        else:
            default = ... if given.default is given.empty else given.default
            fields[name] = (Any if untyped else given.annotation, default)
    return Parameters(job, fields, takes_others=takes_others), context


def _not_json(params: Mapping[str, Any]) -> Iterator[FieldError]:
    """Names the parameters that JSON cannot hold."""
    for name, value in params.items():
        try:
            exact_json({name: value})
        except (ValueError, TypeError) as error:
            cause = str(error)
            if cause.startswith("Out of range float"):
                cause = "a number must be finite, and between -1.7e308 and 1.7e308"
            yield FieldError(storable(str(name), 200), f"is not valid JSON: {cause}")
