exclusively
touch @{UNSETTLED}
cd @{MODELS}
# Triton reloads only what is newer. Folders and not files, whose times tell of an edit.
find store/@{key} -mindepth 1 -maxdepth 1 -type d -exec touch {} +
ln -sfn ../store/@{key} link
mv -fT link live/@{name}
