#compdef epyctop
_epyctop() {
    local -a found whole parts
    found=(${(f)"$($words[1] completions zsh -- "${(@Q)words[1,CURRENT]}" 2>/dev/null)"})
    found=("${(@)found//:/\\:}")
    parts=(${${(M)found:#*[=/]$'\t'}%$'\t'})
    whole=(${${${found:#*[=/]$'\t'}%$'\t'}/$'\t'/:})
    _describe -V value whole -- parts -S '' || _default
}
if [[ $funcstack[1] == _epyctop ]]; then _epyctop "$@"; else compdef _epyctop epyctop; fi
