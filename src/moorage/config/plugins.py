"""Users' plugins, from Python files and from installed packages."""

import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_loader
from itertools import count
from pathlib import Path

from moorage.api.errors import InputError
from moorage.framework.plugin import Plugin
from moorage.manifests.files import is_file

ENTRY_POINT_GROUP = "moorage.plugins"


def plugins_from(source: str | os.PathLike[str] | type[Plugin]) -> list[type[Plugin]]:
    """`source` is a plugin, a file that defines some, or the name of an installed one."""
    if isinstance(source, type):
        return [_checked(source, source.__name__)]
    if is_file(source):
        return _from_file(Path(source))
    if plugin := installed_plugin(os.fspath(source)):
        return [plugin]
    raise InputError(f"plugin {source}: there is no such file, and no installed package offers a plugin of that name")


def installed_plugin(name: str) -> type[Plugin] | None:
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            loaded = entry.load()
        except Exception as error:
            raise InputError(f"plugin {name} ({entry.value}): {type(error).__name__}: {error}") from error
        if (plugin := _checked(loaded, entry.value)).name != name:
            raise InputError(
                f"plugin {name} ({entry.value}): its entry point must have the plugin's name, {plugin.name}"
            )
        return plugin
    return None


def _checked(value: object, where: str) -> type[Plugin]:
    if not isinstance(value, type) or not issubclass(value, Plugin) or value is Plugin:
        raise InputError(f"plugin {where}: not a subclass of moorage.Plugin")
    return value


def _from_file(path: Path) -> list[type[Plugin]]:
    name = next(name for number in count() if (name := f"_moorage_plugin_{number}") not in sys.modules)
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise InputError(f"plugin {path}: {type(error).__name__}: {error}") from error
    classes = [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == name]
    plugins = [each for each in classes if issubclass(each, Plugin) and not each.__name__.startswith("_")]
    if not plugins:
        raise InputError(f"plugin {path}: the file defines no subclass of moorage.Plugin")
    return plugins
