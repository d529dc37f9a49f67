# Runs standard input in the image, unless that has been done since the last boot.
inside=$(cat)
id=$(docker image inspect --format '{{.Id}}' @{image})
echo "id=$id"
known=@{RUN}/probe-$(sha256sum <<< "$id $inside" | cut -c -16)
if [ ! -e "$known" ]; then
    docker run --rm --interactive --network none --env NVIDIA_VISIBLE_DEVICES=void \
        --entrypoint sh "$id" <<< "$inside" > "$known.$$"
    mv "$known.$$" "$known"
fi
cat "$known"
