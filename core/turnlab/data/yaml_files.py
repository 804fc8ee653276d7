"""Parses the YAML that users write: study files, tuned settings and launcher profiles."""

from typing import Any

import yaml
from omegaconf._yaml import get_yaml_loader

from turnlab.errors import InputError


class _Loader(get_yaml_loader()):  # type: ignore[misc]
    """OmegaConf's loader, which reads 2e-4 as a number, and refuses repeated names and runaway aliases."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Refuse repeated keys that are numbers too, such as 2e-4 and 0.0002. YAML would keep only the last."""
        seen = []
        for key in (key for key, _ in node.value if key.tag.endswith((":int", ":float", ":bool", ":null"))):
            if self.construct_object(key) in seen:
                raise InputError(f"found a duplicate key, {key.value}, at line {key.start_mark.line + 1}.")
            seen.append(self.construct_object(key))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str) -> Any:
    """Return a document as plain data. Invalid YAML raises InputError, to which the caller adds the file's name."""
    try:
        yaml.compose(text, yaml.SafeLoader)  # its errors name the character at fault, and those of the C parser do not
        return yaml.load(text, _Loader)
    except RecursionError as error:
        raise InputError("it is nested too deeply.") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"it is not valid YAML: {cause}") from error
