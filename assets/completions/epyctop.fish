function __epyctop_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    $words[1] completions fish -- $words "$typed" 2>/dev/null
end
complete --command epyctop --keep-order --exclusive --arguments '(__epyctop_complete)'
