"""The flags that commands share. Those for options are made from the fields of `Audit`, once a command is chosen."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from prober.errors import UsageError

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from prober.settings import Flag

_Function = TypeVar("_Function", bound=Callable[..., Any])


def option(help_text: str, metavar: str | None = None, *names: str, topic: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False, rich_help_panel=topic)


def switch(help_text: str, name: str, topic: str | None = None) -> Any:
    return option(help_text, None, name, topic=topic)


Folder = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
Everything = Annotated[bool, switch("Take in all that the folder holds, not only its latest command.", "--all")]
Json = Annotated[bool, switch("Print JSON and nothing else.", "--json")]
Show = Annotated[bool, switch("Print answers under the truth, character by character.", "--show")]


def takes(*fields: str) -> Callable[[_Function], _Function]:
    """Give a `Command` the flags for these fields of `Audit`. It finds the values given in `context.obj`."""

    def mark(function: _Function) -> _Function:
        vars(function)["fields"] = fields
        return function

    return mark


@dataclass(frozen=True)
class _Setting:
    """A flag, and the field that it sets: of `Audit`, or of the options of the probe so named."""

    key: str
    field: "FieldInfo"
    flag: "Flag"
    probe: str | None = None

    @property
    def spellings(self) -> list[str]:
        name = self.flag.name or self.key.replace("_", "-")
        return [f"--{name}", *([] if self.flag.metavar or self.flag.name else [f"--no-{name}"])]

    @property
    def parameter(self) -> str:
        """Its name among the command's parameters, where a flag's own might be taken, or be a keyword."""
        return re.sub(r"\W", "_", self.spellings[0])

    def annotation(self) -> Any:
        from prober.settings import help_of, shape_of

        flag, (shape, repeats) = self.flag, shape_of(self.field.annotation)
        kind: Any = bool if not flag.metavar else shape if shape in (bool, int, float) and not flag.each else str
        repeats = repeats or bool(flag.each)
        words = (flag.help or help_of(self.field)) + (" Repeatable." if repeats else "")
        declared = option(words.strip(), flag.metavar, "/".join(self.spellings), topic=flag.topic)
        return Annotated[(list[kind] if repeats or flag.once else kind) | None, declared]

    def value(self, given: Any) -> Any:
        name = self.spellings[0]
        if self.flag.once and len(set(given)) > 1:
            raise UsageError(f"{name} is given {len(given)} times, and takes one. Join the files, or run each apart.")
        if self.flag.metavar == "JSON":
            try:
                return json.loads(given)
            except ValueError as error:
                raise UsageError(f"{name} takes JSON, and {given!r} is none: {error}.") from None
        return given[0] if self.flag.once else self.flag.each(given) if self.flag.each else given


class Command(TyperCommand):
    """Adds the flags that its function `takes` only when it is parsed, so that `prober --help` loads no model."""

    _added: Sequence[Any] = ()

    def get_params(self, ctx: Any) -> list[Any]:
        own = super().get_params(ctx)
        return sorted([*self._added, *own], key=lambda each: each.param_type_name != "argument")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        settings = self._settings(ctx, args)
        self._added = _parameters(settings)
        rest = super().parse_args(ctx, args)
        ctx.obj = {}
        for setting in settings:
            if (given := ctx.params.pop(setting.parameter)) not in (None, (), []):
                owner = ctx.obj
                if setting.probe:
                    owner = owner.setdefault("probe_settings", {}).setdefault(setting.probe, {})
                owner[setting.key] = setting.value(given)
        return rest

    def _settings(self, ctx: Any, args: list[str]) -> list[_Setting]:
        fields = getattr(self.callback, "fields", ())
        return [each for each in _audit_settings() if each.key in fields] if fields else []


class RunCommand(Command):
    """Takes every option, and those of the probes that are named. Its config file is read into `context.meta`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer groups options only in Rich's boxes, which read the help as markup."""
        from prober.settings import Topic

        topics: dict[str, list[tuple[str, str]]] = {topic: [] for topic in Topic}
        for each in self.get_params(ctx):
            topics.setdefault(each.rich_help_panel or Topic.OUTPUT, []).append(each.get_help_record(ctx))
        for topic, records in topics.items():
            with formatter.section(topic):
                formatter.write_dl(records)

    def _settings(self, ctx: Any, args: list[str]) -> list[_Setting]:
        from prober.cli.config import named_probes, read_config

        settings = _audit_settings()
        self._added = _parameters(settings)
        # Which flags there are depends on two of them, so those are read first.
        parser = self.make_parser(ctx)
        parser.ignore_unknown_options = True
        early = parser.parse_args(list(args))[0]
        saved = ctx.meta["config"] = read_config(Path(early["config"])) if early.get("config") else {}
        named = early.get(next(each.parameter for each in settings if each.key == "probes")) or saved.get("probes", ())
        offered = [each for name, probe in named_probes(named).items() for each in _probe_settings(name, probe.Options)]
        built_in = {name for each in self.get_params(ctx) for name in (*each.opts, *each.secondary_opts)}
        return [*settings, *_without_clashes(offered, built_in, args, saved.get("probe_settings", {}))]


def _audit_settings() -> list[_Setting]:
    from prober.audit.description import Audit
    from prober.settings import Flag

    fields = sorted(Audit.model_fields.items(), key=lambda item: item[0] not in inspect.get_annotations(Audit))
    return [_Setting(key, field, each) for key, field in fields for each in field.metadata if isinstance(each, Flag)]


def _probe_settings(name: str, options: Any) -> Iterator[_Setting]:
    from prober.settings import Flag, help_of, shape_of

    for key, field in options.model_fields.items() if options else ():
        kind, repeats = shape_of(field.annotation)
        metavars = {bool: "BOOL" if repeats else None, int: "N", float: "X", Path: "PATH", dict: "JSON"}
        flag = Flag(name, metavars.get(kind, "TEXT"))
        if isinstance(field.default, int | float | str):
            flag = replace(flag, help=f"{help_of(field).removesuffix('.')} ({field.default}).")
        yield _Setting(field.alias or key, field, flag, name)


def _without_clashes(
    offered: Sequence[_Setting], built_in: set[str], args: Sequence[str], saved: Mapping[str, Mapping[str, Any]]
) -> Iterator[_Setting]:
    """An option whose flag is taken gets none. To give that flag is an error, unless it can only be the built-in."""
    given = {word.partition("=")[0] for word in args} - {"--help"}
    for setting in offered:
        rivals = {
            f"the probe {each.probe}"
            for each in offered
            if each is not setting and {*each.spellings} & {*setting.spellings}
        }
        if is_built_in := bool(built_in & {*setting.spellings}):
            rivals = {"Prober itself"}
        settled = is_built_in and setting.key in saved.get(setting.probe or "", ())
        if not rivals:
            yield setting
        elif given & {*setting.spellings} and not settled:
            raise UsageError(
                f"{setting.spellings[0]} is an option of both the probe {setting.probe} and {min(rivals)}. "
                f'Set {setting.key} under [probe_settings."{setting.probe}"] in a TOML file, and name it with --config.'
            )


def _parameters(settings: Sequence[_Setting]) -> list[Any]:
    """Typer makes flags only of a function's signature."""

    def stand_in() -> None: ...

    kind = inspect.Parameter.KEYWORD_ONLY
    vars(stand_in)["__signature__"] = inspect.Signature(
        [inspect.Parameter(each.parameter, kind, default=None, annotation=each.annotation()) for each in settings]
    )
    app = typer.Typer(add_completion=False)
    app.command()(stand_in)
    return list(typer.main.get_command(app).params)
