/* Stands in for CheckNetIsolation.exe: an exemption is a file in the folder DOUBLE_STATE. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
    char path[1000];
    if (count != 4 || strcmp(words[1], "LoopbackExempt") || strncmp(words[3], "-p=S-1-15-2-", 12)) return 2;
    snprintf(path, sizeof path, "%s\\loopback-%s", getenv("DOUBLE_STATE"), words[3] + 3);
    if (!strcmp(words[2], "-d")) return remove(path), 0;
    return strcmp(words[2], "-a") || !fopen(path, "w");
}
