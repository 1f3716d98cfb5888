# Reads the general help, and then each command's after a line "@ COMMAND". Command 0 is the general.

BEGIN { c = commands = 0 }
/^@ / { c = ++commands; name[c] = $2; section = ""; next }
!(c in summary) { summary[c] = $0; sub(/\.$/, "", summary[c]); next }
/^$/ { section = ""; next }
/^[A-Z][a-z ]*:$/ { section = $0; next }
sub(/^(Usage:|      ) quantize /, "") { usage[c, ++usages[c]] = $0; next }
section == "Options:" {
    flag[c, ++flags[c]] = $1
    known = $1
    if (!(known in meaning))
        every_flag[++flag_count] = known
    sub(/^ *[^ ]+ +/, "")
    value[known] = $1 ~ /^[A-Z\/=]+$/ ? $1 : ""
    if (value[known])
        sub(/^[^ ]+ +/, "")
    meaning[known] = $0
    next
}
!c && section == "To start:" { examples[++example_count] = $0; next }
!c && !section { notes[++note_count] = $0 }

function takes_path(option) { return value[option] ~ /FILE|PATH|DIR|FOLDER/ }

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function flag_list(c,    i, list) {
    for (i = 1; i <= flags[c]; i++)
        list = list (i > 1 ? " " : "") flag[c, i]
    return list
}

function man(    c, i) {
    print ".TH QUANTIZE 1 \"\" \"" version "\"\n.nh\n.ad l"
    print ".SH NAME\nquantize \\- " tolower(summary[0]) "\n.SH SYNOPSIS\n.nf"
    for (c = 1; c <= commands; c++)
        for (i = 1; i <= usages[c]; i++)
            print "\\fBquantize\\fR " roff(usage[c, i])
    print ".fi\n.SH COMMANDS"
    for (c = 1; c <= commands; c++)
        print ".TP\n.B " name[c] "\n" roff(summary[c]) ".\n.br\nTakes " roff(flag_list(c))
    print ".SH OPTIONS"
    for (i = 1; i <= flag_count; i++)
        print ".TP\n\\fB" roff(every_flag[i]) "\\fI " value[every_flag[i]] "\\fR\n" roff(meaning[every_flag[i]]) "."
    print ".SH ENVIRONMENT AND EXIT STATUS"
    for (i = 1; i <= note_count; i++)
        print roff(notes[i]) "\n.br"
    print ".SH EXAMPLES\n.nf"
    for (i = 1; i <= example_count; i++)
        print roff(substr(examples[i], 3))
    print ".fi\n.SH SEE ALSO\nThe manual, with every config key, is in\n.I share/doc/ptq\nunder the installation's prefix."
}

function bash(    c, i, names, plain) {
    for (c = 1; c <= commands; c++)
        names = names name[c] " "
    for (i = 1; i <= flag_count; i++)
        if (value[every_flag[i]] && !takes_path(every_flag[i]))
            plain = plain (plain ? "|" : "") every_flag[i]
    print "_quantize() {\n    local words=\n    case $3 in " plain ") compopt +o default 2>/dev/null; return ;; esac"
    print "    if ((COMP_CWORD == 1)); then\n        words='" names flag_list(0) "'"
    print "    elif [[ $2 == -* ]]; then\n        case ${COMP_WORDS[1]} in"
    for (c = 1; c <= commands; c++)
        print "        " name[c] ") words='" flag_list(c) "' ;;"
    print "        esac\n    fi\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}"
    print "complete -o default -F _quantize quantize"
}

# Within single quotes, in zsh and fish alike.
function quoted(text) {
    gsub(/'/, "'\"'\"'", text)
    return "'" text "'"
}

function zsh(    c, i, option, text) {
    print "#compdef quantize\nif ((CURRENT == 2)); then\n    local -a commands=("
    for (c = 1; c <= commands; c++)
        print "        " quoted(name[c] ":" summary[c])
    print "    )\n    _describe command commands\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in"
    for (c = 1; c <= commands; c++) {
        print name[c] ") _arguments '*:file:_files' \\"
        for (i = 1; i <= flags[c]; i++) {
            option = flag[c, i]
            text = "*" option "[" meaning[option] "]"
            if (value[option])
                text = text ":" value[option] ":" (takes_path(option) ? "_files" : " ")
            print "    " quoted(text) (i < flags[c] ? " \\" : " ;;")
        }
    }
    print "esac"
}

function fish(    c, i, option) {
    for (c = 1; c <= commands; c++) {
        print "complete -c quantize -f -n __fish_use_subcommand -a " name[c] " -d " quoted(summary[c])
        for (i = 1; i <= flags[c]; i++) {
            option = flag[c, i]
            print "complete -c quantize -n '__fish_seen_subcommand_from " name[c] "' -l " substr(option, 3) \
                (takes_path(option) ? " -r" : value[option] ? " -x" : "") " -d " quoted(meaning[option])
        }
    }
}

END {
    if (kind == "man") man()
    if (kind == "bash") bash()
    if (kind == "zsh") zsh()
    if (kind == "fish") fish()
}
