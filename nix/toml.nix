# An attribute set as TOML. What is null is left out. JSON's strings, numbers and booleans are also TOML's.
with builtins;

let
  entries = set: map (key: "${toJSON key} = ${value set.${key}}") (filter (key: set.${key} != null) (attrNames set));
  value = each:
    if isList each then "[${concatStringsSep ", " (map value each)}]"
    else if isAttrs each && !(each ? outPath) then "{ ${concatStringsSep ", " (entries each)} }"
    else toJSON each;
in
set: concatStringsSep "" (map (line: line + "\n") (entries set))
