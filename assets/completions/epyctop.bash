# shellcheck shell=bash
_epyctop() {
    # bash's own words end at : and =, which are a part of targets, selectors and settings.
    local line=${COMP_LINE:0:COMP_POINT} words value
    read -ra words <<<"$line"
    [[ $line == *[[:blank:]] ]] && words+=('')
    local typed=${words[-1]%"$2"}
    COMPREPLY=()
    while IFS=$'\t' read -r value _; do
        printf -v value %q "${value#"$typed"}"
        COMPREPLY+=("$value")
    done < <("$1" completions bash -- "${words[@]}" 2>/dev/null)
    if [[ ${COMPREPLY[0]-} == *[=/] ]]; then compopt -o nospace 2>/dev/null; fi
}
complete -o bashdefault -o default -F _epyctop epyctop
