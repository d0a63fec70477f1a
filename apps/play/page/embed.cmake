# Writes OUTPUT, a C++ file that defines kPage. FILES are the HTML, the CSS and then the scripts.
list(POP_FRONT FILES html_file css_file)
file(READ ${html_file} html)
file(READ ${css_file} style)
set(script "")
foreach(file IN LISTS FILES)
  file(READ ${file} text)
  string(APPEND script "${text}")
endforeach()
string(REPLACE "{style}" "${style}" html "${html}")
string(REPLACE "{script}" "${script}" html "${html}")
file(WRITE ${OUTPUT} "#include \"apps/play/page/page.h\"

const std::string_view worldgen::apps::play::kPage = R\"page(${html})page\";
")
